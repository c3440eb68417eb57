package config

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
)

// Pool is a Nomad cluster whose nodes are runners.
type Pool struct {
	// Address is that of Nomad's API. Empty means $NOMAD_ADDR.
	Address string `json:"address"`
	// NodePool is Nomad's node pool. Empty means its default one.
	NodePool    string       `json:"node_pool"`
	Constraints []Constraint `json:"constraints"`
	// VCPUs and Memory are reserved for a job that claims none. Zero means 2 and 1 GiB.
	VCPUs  uint32 `json:"vcpus"`
	Memory Size   `json:"memory"`
}

// Constraint is one of Nomad's, as in a job file. An empty Operator is "=".
type Constraint struct {
	Attribute string `json:"attribute"`
	Operator  string `json:"operator"`
	Value     string `json:"value"`
}

// PoolName returns the pool that a host of the form "pool:NAME" names.
func PoolName(host string) (name string, ok bool) { return strings.CutPrefix(host, "pool:") }

// Pool returns the pool of that name.
func (c *Client) Pool(name string) (Pool, error) {
	pool, ok := c.Pools[name]
	if len(c.Pools) == 0 {
		return pool, fmt.Errorf(`the config names no pool; add %q under "pools" there`, name)
	}
	if !ok {
		return pool, fmt.Errorf(`there is no pool %q among %q; add it under "pools" in the config`, name, slices.Sorted(maps.Keys(c.Pools)))
	}
	return pool, nil
}

func (c *Client) checkPools(doc *document) error {
	for name, pool := range c.Pools {
		if !ValidInstance(name) {
			return doc.invalid("pools", `names %q; use ASCII letters, digits, "-" and "_"`, name)
		}
		if address, err := url.Parse(pool.Address); pool.Address != "" &&
			(err != nil || !slices.Contains([]string{"http", "https", "unix"}, address.Scheme)) {
			return doc.invalid("pools", "gives %s an address that is no URL; write it as https://HOST:4646", name)
		}
		if slices.ContainsFunc(pool.Constraints, func(c Constraint) bool { return c.Attribute == "" }) {
			return doc.invalid("pools", `gives %s a constraint without an "attribute", such as "${node.class}"`, name)
		}
	}
	if c.RunnerPool != "" {
		if _, err := c.Pool(c.RunnerPool); err != nil {
			return doc.invalid("runner_pool", "is wrong: %v", err)
		}
	}
	return nil
}
