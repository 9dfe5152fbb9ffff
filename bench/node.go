package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"sync"

	"github.com/patchbay-go/patchbay/bench/internal/child"
	"github.com/patchbay-go/patchbay/bench/internal/measure"
	"github.com/patchbay-go/patchbay/bench/internal/orders"
)

var haveNode = sync.OnceValue(func() bool {
	_, err := os.Stat("node/node_modules")
	if err != nil {
		fmt.Println("Hemera and Moleculer are left out; to include them, run: npm ci --prefix node")
	}
	return err == nil
})

// nodePeers run their service and their callers in Node processes.
func (w *world) nodePeers(callers int, in orders.Order) (contenders []measure.Contender) {
	if !*peers || !haveNode() {
		return nil
	}
	for _, peer := range []string{"Hemera", "Moleculer"} {
		node := func(args ...string) *exec.Cmd {
			return exec.Command("node", append([]string{"node/peers.js", peer, w.url}, args...)...)
		}
		contenders = append(contenders, measure.Contender{Name: peer, Run: func() (s measure.Sample, err error) {
			if !w.node[peer] {
				if _, err := w.keep(child.Exec(node())); err != nil {
					return s, err
				}
				w.node[peer] = true
			}
			p, err := child.Exec(node(strconv.Itoa(callers), strconv.FormatInt(duration.Milliseconds(), 10), string(orders.JSON(in))))
			if err != nil {
				return s, err
			}
			defer p.Stop()
			err = json.Unmarshal([]byte(p.Ready), &s)
			return s, err
		}})
	}
	return contenders
}
