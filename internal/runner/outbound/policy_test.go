package outbound

import (
	"errors"
	"net"
	"net/netip"
	"strings"
	"testing"
)

// The proxy itself is tested from inside jobs, in package supervisor. Nothing is dialled here.
func TestPolicy(t *testing.T) {
	policy := Policy{Allowed: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}, Caller: netip.MustParseAddr("::ffff:11.0.0.9")}
	own := func() ([]net.Addr, error) {
		return []net.Addr{
			&net.IPNet{IP: net.ParseIP("11.0.1.1"), Mask: net.CIDRMask(24, 32)},
			&net.IPNet{IP: net.ParseIP("2600::1"), Mask: net.CIDRMask(64, 128)},
		}, nil
	}
	for why, addresses := range map[string]string{
		"": "11.0.0.5 11.0.1.2 172.32.0.1 100.128.0.1 2600:1::1 10.1.2.3 ::ffff:10.1.2.3 64:ff9b::b00:5",
		"not a public address": `0.0.0.0 10.2.0.1 100.64.0.1 127.9.9.9 169.254.7.7 172.31.0.1 192.168.1.1 198.18.0.1 224.0.0.1
			255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:127.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1:: 2001::1 fd12::1 fe80::1%lo fec0::1 ff02::1`,
		"the caller's address":        "11.0.0.9 64:ff9b::b00:9",
		"the runner's own address":    "11.0.1.1 ::ffff:11.0.1.1 2600::1 2600::1%lo",
		"on the runner's own network": "2600::2",
	} {
		for address := range strings.FieldsSeq(addresses) {
			got := ""
			if refusal, ok := errors.AsType[*Refusal](policy.judge(netip.MustParseAddr(address), own)); ok {
				got = refusal.Why
			}
			if got != why {
				t.Errorf("%s: got %q, want %q", address, got, why)
			}
		}
	}
	unknown := func() ([]net.Addr, error) { return nil, errors.New("no interfaces") }
	if policy.judge(netip.MustParseAddr("11.0.0.5"), unknown) == nil {
		t.Error("an address passed though the runner's own are unknown")
	}
}
