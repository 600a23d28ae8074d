// Package address decides whether a host is a safe place to send a connection. It never resolves a name or dials.
package address

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
)

// Rules adjusts the built-in ranges; the zero value adjusts nothing. The narrowest range that holds an address
// decides, so allowing 169.254.0.0/16 leaves the metadata address inside it refused. Between equal ranges Deny
// beats Allow, and Allow beats the built-in one.
type Rules struct {
	Allow, Deny []netip.Prefix
}

// UnsafeError says why a host is refused.
type UnsafeError struct {
	Host string
	// Reason completes the sentence "HOST is ...".
	Reason string
}

func (e *UnsafeError) Error() string { return fmt.Sprintf("%q is %s", e.Host, e.Reason) }

// Check returns an *UnsafeError if host, an IP address or a name without a port, is refused by the built-in ranges.
func Check(host string) error {
	if reason := (Rules{}).Refusal(host); reason != "" {
		return &UnsafeError{Host: host, Reason: reason}
	}
	return nil
}

// Refusal completes the sentence "HOST is ..." for a host that is refused, and is empty for any other.
func (r Rules) Refusal(host string) string {
	if ip, ok := parse(host); ok {
		return r.refuseIP(ip)
	}
	name := strings.TrimRight(strings.ToLower(host), ".")
	switch {
	case !hostName.MatchString(name):
		return "neither an IP address nor a host name"
	case endsInNumber.MatchString(name):
		return "an ambiguous spelling of an IP address"
	case metadataNames[name]:
		return "the name of a cloud metadata service"
	case loopbackName.MatchString(name) && r.refuseIP(netip.AddrFrom4([4]byte{127, 0, 0, 1})) != "":
		return "a name for the loopback address"
	}
	return ""
}

// IsLoopback reports whether host plainly means this machine.
func IsLoopback(host string) bool {
	ip, ok := parse(host)
	return ok && ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

var (
	// Go's HTTP client maps Unicode look-alikes to ASCII before it dials, so only ASCII is taken for a name.
	hostName = regexp.MustCompile(`^[a-z0-9_.-]+$`)
	// The C library reads 127.1, 0177.0.0.1 and 0x7f000001 as addresses, and no top-level domain is a number.
	endsInNumber = regexp.MustCompile(`(^|\.)([0-9]+|0x[0-9a-f]*)$`)
	// RFC 6761's names, and those that common distributions put in /etc/hosts.
	loopbackName = regexp.MustCompile(`(^|\.)localhost$|^localhost[46]?(\.localdomain[46]?)?$|^ip6-(localhost|loopback)$`)
)

func parse(host string) (netip.Addr, bool) {
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		host = host[1 : len(host)-1]
	}
	ip, err := netip.ParseAddr(host)
	return ip, err == nil
}

func (r Rules) refuseIP(ip netip.Addr) string {
	// An address with a zone matches no prefix.
	if ip.Zone() != "" {
		return "an address with a zone"
	}
	ip = ip.Unmap()
	if reason := r.narrowest(ip); reason != "" {
		return reason
	}
	if inner, ok := wrappedIPv4(ip); ok {
		if reason := r.narrowest(inner); reason != "" {
			return fmt.Sprintf("an IPv6 wrapping of %s, %s", inner, reason)
		}
	}
	return ""
}

func (r Rules) narrowest(ip netip.Addr) (reason string) {
	bits := -1
	for _, unsafe := range unsafeRanges {
		if unsafe.prefix.Bits() >= bits && unsafe.prefix.Contains(ip) {
			bits, reason = unsafe.prefix.Bits(), unsafe.reason
		}
	}
	for _, prefix := range r.Allow {
		if prefix.Bits() >= bits && prefix.Contains(ip) {
			bits, reason = prefix.Bits(), ""
		}
	}
	for _, prefix := range r.Deny {
		if prefix.Bits() >= bits && prefix.Contains(ip) {
			bits, reason = prefix.Bits(), "in the denied range "+prefix.String()
		}
	}
	return reason
}

// wrappedIPv4 returns the IPv4 address to which a translator or tunnel would deliver.
func wrappedIPv4(ip netip.Addr) (netip.Addr, bool) {
	if ip.IsLoopback() || ip.IsUnspecified() {
		return netip.Addr{}, false
	}
	for _, wrapping := range wrappings {
		if wrapping.prefix.Contains(ip) {
			bytes := ip.As16()
			return netip.AddrFrom4([4]byte(bytes[wrapping.offset:])), true
		}
	}
	return netip.Addr{}, false
}
