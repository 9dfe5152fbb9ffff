package sysclient

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzAnswer(f *testing.F) {
	f.Add([]byte(`{"server":{"id":"A","name":"a"},"data":{"status":"error","status_code":400,"errors":[{"type":"STREAM"}]}}`))
	f.Add([]byte(`{"server":{"id":"A"},"statsz":{"active_servers":2,"routes":[{"name":"b"}]}}`))
	f.Add([]byte(`{"server":{"id":"A"},"error":{"code":500}}`))
	f.Add([]byte(`{"name":"a","id":"A"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		a, err := readAnswer(data)
		if err != nil {
			return
		}
		require.NotEmpty(t, a.Server.ID)
		if _, err := decodeAnswer[Health](a); err != nil {
			require.ErrorIs(t, err, ErrServer)
		}
		if r, err := decodeAnswer[Statsz](a); err == nil {
			c := census{a.Server.ID: r}
			lack := new(memory).absent(c, Filter{})
			require.Equal(t, c.complete(), len(lack.Missing)+lack.Unnamed == 0)
		}
	})
}
