// Package outbound is the only way out of a job's network: an HTTP proxy that reaches public addresses and no others.
package outbound

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// Policy says which addresses a job may reach.
type Policy struct {
	// Allowed are ranges that the operator has opened, whatever they hold.
	Allowed []netip.Prefix
	// Caller is the address that the job came from, if known.
	Caller netip.Addr
}

// Refusal is an address that a job may not reach.
type Refusal struct {
	Address netip.Addr
	Why     string
}

func (r *Refusal) Error() string {
	return fmt.Sprintf(`%s is %s; "allow_networks" in runner.jsonc can allow it`, r.Address, r.Why)
}

// judge returns a Refusal for an address that is about to be dialled, or nil. The runner's own are looked up each
// time, as they may change.
func (p Policy) judge(address netip.Addr, own func() ([]net.Addr, error)) error {
	address = address.Unmap().WithZone("")
	if slices.ContainsFunc(p.Allowed, func(allowed netip.Prefix) bool { return allowed.Contains(address) }) {
		return nil
	}
	// A NAT64 gateway passes these on to the IPv4 address at their end.
	if netip.MustParsePrefix("64:ff9b::/96").Contains(address) {
		return p.judge(netip.AddrFrom4([4]byte(address.AsSlice()[12:])), own)
	}
	if !public(address) {
		return &Refusal{address, "not a public address"}
	}
	if address == p.Caller.Unmap().WithZone("") {
		return &Refusal{address, "the caller's address"}
	}
	interfaces, err := own()
	for _, assigned := range interfaces {
		network, ok := assigned.(*net.IPNet)
		switch {
		case !ok:
		case network.IP.Equal(address.AsSlice()):
			return &Refusal{address, "the runner's own address"}
		case address.Is6() && network.Contains(address.AsSlice()):
			// With IPv6, the machines of a home or an office have global addresses.
			return &Refusal{address, "on the runner's own network"}
		}
	}
	return err
}

// special is the ranges of IANA's special-purpose registries that are not globally reachable, those that embed an
// IPv4 address, and the one public address that a cloud (Azure) uses for its host agent.
const special = `0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24
	192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 168.63.129.16/32
	2001::/23 2001:db8::/32 2002::/16 3fff::/20`

func public(address netip.Addr) bool {
	if !address.Is4() && !netip.MustParsePrefix("2000::/3").Contains(address) {
		return false
	}
	for text := range strings.FieldsSeq(special) {
		if netip.MustParsePrefix(text).Contains(address) {
			return false
		}
	}
	return true
}
