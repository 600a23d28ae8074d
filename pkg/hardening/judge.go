package hardening

import (
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
)

// Status is the outcome of a check.
type Status string

// The outcomes. What cannot be read is Unknown, never Pass.
const (
	Pass          Status = "PASS"
	Fail          Status = "FAIL"
	NotApplicable Status = "NOT_APPLICABLE"
	Unknown       Status = "UNKNOWN"
)

// worstFirst decides the outcome of a check that has several settings or files.
var worstFirst = []Status{Fail, Unknown, Pass, NotApplicable}

// Result is the outcome of one check on one node.
type Result struct {
	ID        string    `json:"id"`
	Component Component `json:"component"`
	Setting   string    `json:"setting"`
	Status    Status    `json:"status"`
	// Value is the effective one, and Source where it comes from or why it is not known.
	Value  string `json:"value"`
	Source string `json:"source"`
	Remedy string `json:"remedy,omitempty"`
}

// Judge runs checks on a node's own files. version may be zero.
func (n *Node) Judge(checks []Check, version Version) []Result {
	if version == 0 {
		version = n.Version
	}
	isControlPlane := slices.ContainsFunc(controlPlane, func(c Component) bool { return n.Processes[c] != nil })
	results := make([]Result, len(checks))
	for i, check := range checks {
		switch p := n.Processes[check.Component]; {
		case p != nil:
			results[i] = check.Judge(p, version)
		case check.Component == Proxy:
			results[i] = check.Judge(&Process{Unreadable: "no static pod runs it; `hubctl hardening report` reads its DaemonSet"}, version)
		case check.Component == Kubelet || isControlPlane:
			results[i] = check.Judge(&Process{Unreadable: "not found in this node's files"}, version)
		default:
			results[i] = check.result(Result{Status: NotApplicable, Source: "this node runs no control plane"})
		}
	}
	return results
}

// Judge runs the check on one process of its component.
func (c *Check) Judge(p *Process, version Version) Result {
	if c.skipped != "" {
		return c.result(Result{Status: NotApplicable, Source: "skipped: " + c.skipped})
	}
	var parts []Result
	for _, s := range c.settings {
		parts = append(parts, c.judgeSetting(s, p, version))
	}
	switch {
	case c.files == "":
	case p.Unreadable != "":
		parts = []Result{{Status: Unknown, Source: p.Unreadable}}
	case p.Files == nil:
		parts = []Result{{Status: Unknown, Source: errNoFiles.Error()}}
	case len(p.Files[c.files]) == 0:
		parts = []Result{{Status: NotApplicable, Source: fmt.Sprintf("%s uses no %s file", c.Component, c.files)}}
	default:
		for _, file := range p.Files[c.files] {
			parts = append(parts, c.judgeFile(file))
		}
	}
	return c.result(slices.MinFunc(parts, func(a, b Result) int {
		return slices.Index(worstFirst, a.Status) - slices.Index(worstFirst, b.Status)
	}))
}

func (c *Check) result(r Result) Result {
	r.ID, r.Component, r.Setting = c.ID, c.Component, c.Setting()
	if r.Remedy != "" && c.why != "" {
		r.Remedy += ": " + c.why
	}
	return r
}

func (c *Check) judgeSetting(s *setting, p *Process, version Version) Result {
	if missing := s.missingFrom(version); missing != "" {
		return Result{Status: NotApplicable, Source: missing}
	}
	value := p.effective(s, version)
	switch {
	case value.unknown:
		return Result{Status: Unknown, Source: value.source}
	case value.defaultUnknown && s.added != 0 && !c.requirement.onlyAsksIfSet():
		return Result{Status: Unknown, Source: fmt.Sprintf("it is not set, and the version is not known: it is new in Kubernetes 1.%d", s.added)}
	case value.defaultUnknown && !c.requirement.onlyAsksIfSet():
		return Result{Status: Unknown, Source: "it is not set, and its default in this version is not known", Remedy: c.remedy(s)}
	case c.requirement.holds(s.kind, value):
		return Result{Status: Pass, Value: value.text, Source: value.source}
	default:
		return Result{Status: Fail, Value: value.text, Source: value.source, Remedy: c.remedy(s)}
	}
}

func (c *Check) remedy(s *setting) string {
	var names []string
	if s.flag != "" {
		names = append(names, "--"+s.flag)
	}
	if s.field != nil && s.field.path != s.flag {
		names = append(names, s.field.path+" in its config file")
	}
	return strings.Join(names, " or ") + " " + c.requirement.String()
}

func (c *Check) judgeFile(file File) Result {
	if file.Unreadable != "" {
		return Result{Status: Unknown, Source: fmt.Sprintf("cannot read %s: %s", file.Path, file.Unreadable)}
	}
	if file.Owner == "" {
		return Result{Status: Unknown, Source: "this system keeps no Unix modes or owners"}
	}
	r := Result{Status: Pass, Value: file.Owner, Source: file.Path}
	allowed, _ := strconv.ParseUint(c.mode, 8, 32)
	switch {
	case c.mode != "":
		if r.Value = fmt.Sprintf("%03o", uint32(file.Mode)); file.Mode&^fs.FileMode(allowed) != 0 {
			r.Status, r.Remedy = Fail, fmt.Sprintf("set the mode of %s to %s", file.Path, c.mode)
		}
	case file.Owner != c.owner:
		r.Status, r.Remedy = Fail, fmt.Sprintf("give %s to %s", file.Path, c.owner)
	}
	return r
}
