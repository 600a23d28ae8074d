package address

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	netutils "k8s.io/utils/net"
)

var hostsByRefusal = map[string][]string{
	"": {
		"10.0.0.1", "100.64.0.1", "0.0.0.1", "240.0.0.1", "fc00::1", "2001:db8::1", "[2001:db8::1]", "::ffff:10.0.0.1",
		"64:ff9b::10.0.0.1", "example.com", "Example.COM.", "node-1", "1.example.com", "localhost.example.com", "0xcafe.example",
	},
	"the unspecified address":              {"0.0.0.0", "::", "0:0::0", "::ffff:0.0.0.0", "[::]"},
	"a loopback address":                   {"127.0.0.1", "127.255.0.9", "::1", "::ffff:127.0.0.1", "::FFFF:7f00:1"},
	"a link-local address":                 {"169.254.1.1", "fe80::1", "febf::1"},
	"a multicast address":                  {"224.0.0.1", "239.1.1.1", "ff02::1", "ff0e::1"},
	"the broadcast address":                {"255.255.255.255"},
	"a cloud metadata address":             {"169.254.169.254", "fd00:ec2::254", "100.100.100.200", "::ffff:100.100.100.200"},
	"an address with a zone":               {"fe80::1%eth0", "::%eth0", "2001:db8::1%1"},
	"a name for the loopback address":      {"localhost", "LOCALHOST.", "a.localhost", "localhost.localdomain", "ip6-loopback"},
	"the name of a cloud metadata service": {"metadata.google.internal", "Metadata.Google.Internal."},
	"an ambiguous spelling of an IP address": {
		"0177.0.0.1", "010.231.0.9", "127.1", "2130706433", "0x7f000001", "0X7F.0.0.0x1", "0", "127.0.0.1.",
	},
	"neither an IP address nor a host name": {
		"", ".", " 127.0.0.1", "127.0.0.1\n", "127.0.0.1:80", "::ffff:0177.0.0.1", "ｌocalhost", "127。0。0。1", "a@127.0.0.1",
	},
	"an IPv6 wrapping of 127.0.0.1, a loopback address":             {"64:ff9b::7f00:1", "2002:7f00:1::1", "::127.0.0.1", "::ffff:0:7f00:1"},
	"an IPv6 wrapping of 169.254.169.254, a cloud metadata address": {"64:ff9b:1::a9fe:a9fe"},
}

func TestRefusal(t *testing.T) {
	for want, hosts := range hostsByRefusal {
		for _, host := range hosts {
			assert.Equal(t, want, Rules{}.Refusal(host), "%q", host)
		}
	}
	assert.EqualError(t, Check("0.0.0.0"), `"0.0.0.0" is the unspecified address`)
	assert.NoError(t, Check("10.0.0.1"))
}

func TestNarrowestRangeDecides(t *testing.T) {
	prefixes := func(texts ...string) (all []netip.Prefix) {
		for _, text := range texts {
			all = append(all, netip.MustParsePrefix(text))
		}
		return all
	}
	rules := Rules{
		Allow: prefixes("169.254.0.0/16", "10.1.0.0/16", "127.0.0.0/8", "192.0.2.0/24", "::/0"),
		Deny:  prefixes("10.0.0.0/8", "10.1.1.0/24", "192.0.2.0/24"),
	}
	for host, want := range map[string]string{
		"169.254.1.1":       "",
		"169.254.169.254":   "a cloud metadata address",
		"::ffff:10.2.0.1":   "in the denied range 10.0.0.0/8",
		"64:ff9b::10.2.0.1": "an IPv6 wrapping of 10.2.0.1, in the denied range 10.0.0.0/8",
		"10.1.0.1":          "",
		"10.1.1.1":          "in the denied range 10.1.1.0/24",
		"192.0.2.1":         "in the denied range 192.0.2.0/24",
		"localhost":         "",
		"::1":               "a loopback address",
	} {
		assert.Equal(t, want, rules.Refusal(host), host)
	}
}

func TestIPv4AgreesWithTheProxyRule(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100_000 {
		n := random.Uint32()
		ip := net.IPv4(byte(n>>24), byte(n>>16), byte(n>>8), byte(n))
		reason := Rules{}.Refusal(ip.String())
		require.Equal(t, ip.IsGlobalUnicast(), reason == "" || reason == metadata && !ip.IsLinkLocalUnicast(), ip)
	}
}

func FuzzRefusal(f *testing.F) {
	for _, hosts := range hostsByRefusal {
		for _, host := range hosts {
			f.Add(host)
		}
	}
	f.Fuzz(func(t *testing.T, host string) {
		if Check(host) != nil {
			return
		}
		// Kubernetes' parser is the most lenient one that will read the value.
		if ip := netutils.ParseIPSloppy(strings.Trim(host, "[]")); ip != nil {
			require.True(t, ip.IsGlobalUnicast())
		}
		require.False(t, IsLoopback(host))
	})
}
