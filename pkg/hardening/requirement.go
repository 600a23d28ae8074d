package hardening

import (
	"net"
	"slices"
	"strings"

	"hookfleet.dev/hookfleet/pkg/address"
)

// operator is a way to require something of a setting. Policies and the profile use the same ones.
type operator string

const (
	opEquals   operator = "equals"
	opNot      operator = "not"
	opContains operator = "contains"
	opLacks    operator = "lacks"
	opOnly     operator = "only"
	opAtLeast  operator = "atLeast"
	opAtMost   operator = "atMost"
	opPresent  operator = "present"
	opAbsent   operator = "absent"
	opLoopback operator = "loopback"
)

// phrases say what each operator asks, before its operand.
var phrases = map[operator]string{
	opEquals: "must be ", opNot: "must not be ", opContains: "must contain ", opLacks: "must not contain ",
	opOnly: "must name only ", opAtLeast: "must be at least ", opAtMost: "must be at most ",
	opPresent: "must be set", opAbsent: "must not be set", opLoopback: "must be a loopback address",
}

func (o operator) takesOperand() bool { return strings.HasSuffix(phrases[o], " ") }

// requirement is what a check asks of one setting.
type requirement struct {
	operator operator
	operand  string
}

func (r requirement) String() string {
	if r.operator.takesOperand() && r.operand == "" {
		return phrases[r.operator] + "empty"
	}
	return phrases[r.operator] + r.operand
}

// onlyAsksIfSet tells that the default's value does not matter.
func (r requirement) onlyAsksIfSet() bool { return r.operator == opPresent || r.operator == opAbsent }

func (r requirement) holds(k kind, value effective) bool {
	have, want := k.items(value.text), k.items(r.operand)
	switch r.operator {
	case opEquals:
		if k == kindPairs { // Requiring one feature gate says nothing of the others.
			return subset(want, have)
		}
		return k.equal(value.text, r.operand)
	case opNot:
		return !k.equal(value.text, r.operand)
	case opContains:
		return subset(want, have)
	case opLacks:
		return len(without(have, want)) == len(have)
	case opOnly:
		return len(have) > 0 && subset(have, want)
	case opAtLeast, opAtMost:
		got, ok := magnitude(value.text)
		limit, _ := magnitude(r.operand)
		return ok && (got == limit || (got > limit) == (r.operator == opAtLeast))
	case opLoopback:
		if host, _, err := net.SplitHostPort(value.text); err == nil {
			return address.IsLoopback(host)
		}
		return address.IsLoopback(value.text)
	default:
		return (value.set && value.text != "") == (r.operator == opPresent)
	}
}

// fix returns the smallest change that meets the requirement: a new value, or none for removing the setting.
// ok is false when only the operator can know the value.
func (r requirement) fix(k kind, current effective) (value string, remove, ok bool) {
	var have []string
	if current.set {
		have = k.items(current.text)
	}
	want := k.items(r.operand)
	switch r.operator {
	case opEquals:
		if k == kindPairs {
			return strings.Join(k.items(strings.Join(append(have, want...), ",")), ","), false, true
		}
		return r.operand, false, true
	case opContains:
		return strings.Join(k.items(strings.Join(append(have, without(want, have)...), ",")), ","), false, true
	case opLacks:
		kept := without(have, want)
		return strings.Join(kept, ","), len(kept) == 0, true
	case opOnly:
		if kept := without(have, without(have, want)); len(kept) > 0 {
			want = kept
		} else if k != kindList {
			want = want[:1]
		}
		return strings.Join(want, ","), false, true
	case opAtLeast, opAtMost:
		return r.operand, false, true
	case opLoopback:
		if _, port, err := net.SplitHostPort(current.text); err == nil {
			return net.JoinHostPort("127.0.0.1", port), false, true
		}
		return "127.0.0.1", false, true
	case opPresent:
		return "", false, false
	default:
		return "", true, true
	}
}

func without(items, dropped []string) []string {
	return slices.DeleteFunc(slices.Clone(items), func(item string) bool { return slices.Contains(dropped, item) })
}

func subset(items, of []string) bool { return len(without(items, of)) == 0 }
