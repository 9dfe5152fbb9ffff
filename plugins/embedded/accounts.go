package embedded

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
)

// keys are the credentials of the process's own users. They are new at each start,
// and the server takes them only over the in-process connection.
type keys struct {
	host, system connect.Config
}

// admit lets the process in, and others as the settings and the file say.
func (c Config) admit(o *server.Options) (own keys, err error) {
	if err := c.admitOthers(o); err != nil {
		return own, err
	}
	if o.TrustedOperators != nil || o.TrustedKeys != nil {
		if c.Account != "" {
			return own, errors.New("account cannot be used with an operator: the host's credentials decide")
		}
		return own, nil // only the operator can issue users
	}
	if o.Websocket.Username+o.Websocket.Token+o.MQTT.Username+o.MQTT.Token != "" {
		// nats-server takes these only where there is no other user, and the process needs its own.
		return own, errors.New("config_file cannot give websocket or mqtt an authorization block with a user or token:" +
			" list the user under the top-level authorization, with allowed_connection_types")
	}
	account, err := c.hostAccount(o)
	if err != nil {
		return own, err
	}
	if !hasUsers(o) {
		// Any user makes nats-server ask everyone for credentials, the process's own too.
		o.Users, o.NoAuthUser = []*server.User{{Username: "anonymous", Account: account}}, "anonymous"
	}
	if own.host, err = addUser(o, account); err != nil || o.NoSystemAccount {
		return own, err
	}
	if o.SystemAccount == "" {
		o.SystemAccount = server.DEFAULT_SYSTEM_ACCOUNT
	}
	system := findAccount(o, o.SystemAccount)
	if system == nil {
		if o.SystemAccount != server.DEFAULT_SYSTEM_ACCOUNT {
			return own, fmt.Errorf("config_file does not declare its system account %q", o.SystemAccount)
		}
		system = server.NewAccount(o.SystemAccount)
		o.Accounts = append(o.Accounts, system)
	}
	own.system, err = addUser(o, system)
	return own, err
}

func (c Config) admitOthers(o *server.Options) error {
	if c.User == "" && c.Token == "" {
		return nil
	}
	if hasUsers(o) || len(applicationAccounts(o)) > 0 {
		return errors.New("user and token cannot be combined with a config_file that has users or accounts")
	}
	// Without an authorization block, a server whose only account is the system's admits anyone.
	if err := o.ProcessConfigString("authorization {}"); err != nil {
		return err
	}
	o.Username, o.Password, o.Authorization = c.User, string(c.Password), string(c.Token)
	return nil
}

func hasUsers(o *server.Options) bool {
	return o.Username != "" || o.Authorization != "" || len(o.Users)+len(o.Nkeys)+len(o.TrustedOperators)+len(o.TrustedKeys) > 0
}

// hostAccount returns nil for the global account.
func (c Config) hostAccount(o *server.Options) (*server.Account, error) {
	names := applicationAccounts(o)
	if len(names) == 0 || usesGlobalAccount(o) {
		names = append(names, server.DEFAULT_GLOBAL_ACCOUNT)
	}
	slices.Sort(names)
	switch {
	case c.Account == "" && len(names) == 1:
		return findAccount(o, names[0]), nil
	case c.Account == server.DEFAULT_GLOBAL_ACCOUNT || slices.Contains(names, c.Account):
		return findAccount(o, c.Account), nil
	}
	return nil, fmt.Errorf("account must name the host's account, one of: %s", strings.Join(names, ", "))
}

func applicationAccounts(o *server.Options) (names []string) {
	for _, a := range o.Accounts {
		if a.Name != o.SystemAccount && a.Name != server.DEFAULT_SYSTEM_ACCOUNT && a.Name != server.DEFAULT_GLOBAL_ACCOUNT {
			names = append(names, a.Name)
		}
	}
	return names
}

func usesGlobalAccount(o *server.Options) bool {
	return o.Username != "" || o.Authorization != "" ||
		slices.ContainsFunc(o.Users, func(u *server.User) bool { return u.Account == nil }) ||
		slices.ContainsFunc(o.Nkeys, func(u *server.NkeyUser) bool { return u.Account == nil })
}

func findAccount(o *server.Options, name string) *server.Account {
	if i := slices.IndexFunc(o.Accounts, func(a *server.Account) bool { return a.Name == name }); i >= 0 {
		return o.Accounts[i]
	}
	return nil
}

// addUser adds a user that works only in the process. It has a password, because
// any nkey user makes the server greet every client with a nonce, and older ones,
// such as Node's nats 1.2, give up unless they can sign it.
func addUser(o *server.Options, account *server.Account) (own connect.Config, err error) {
	inProcess := map[string]struct{}{"IN_PROCESS": {}}
	var name string
	if o.TLSMap || o.Websocket.TLSMap || o.MQTT.TLSMap || o.LeafNode.TLSMap {
		// Under verify_and_map a user with a password would need a certificate.
		if name, own.Seed, err = newNkey(); err != nil {
			return own, err
		}
		o.Nkeys = append(o.Nkeys, &server.NkeyUser{Nkey: name, Account: account, AllowedConnectionTypes: inProcess})
	} else {
		if o.Username != "" {
			// Beside a list of users, nats-server no longer looks at the single one.
			o.Users = append(o.Users, &server.User{Username: o.Username, Password: o.Password, ProxyRequired: o.ProxyRequired})
			o.Username, o.Password = "", ""
		}
		name = "patchbay-" + rand.Text()
		own.User, own.Password = name, core.Secret(rand.Text())
		o.Users = append(o.Users, &server.User{Username: name, Password: string(own.Password), Account: account, AllowedConnectionTypes: inProcess})
	}
	if o.AuthCallout != nil {
		o.AuthCallout.AuthUsers = append(o.AuthCallout.AuthUsers, name)
	}
	return own, nil
}

func newNkey() (public string, seed core.Secret, err error) {
	key, err := nkeys.CreateUser()
	if err != nil {
		return "", "", err
	}
	public, publicErr := key.PublicKey()
	text, seedErr := key.Seed()
	return public, core.Secret(text), errors.Join(publicErr, seedErr)
}
