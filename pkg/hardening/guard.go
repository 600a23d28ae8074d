package hardening

import (
	"cmp"
	"fmt"
	"slices"
)

// Guarded is a ConfigMap in kube-system from which kubeadm writes components' settings anew.
type Guarded struct {
	Name, Key  string
	components []Component
}

// GuardedConfigMaps returns those that could undo one of the checks.
func GuardedConfigMaps(checks []Check) []Guarded {
	return slices.DeleteFunc([]Guarded{
		{"kubeadm-config", "ClusterConfiguration", controlPlane},
		{"kubelet-config", "kubelet", []Component{Kubelet}},
	}, func(g Guarded) bool { return !slices.ContainsFunc(checks, g.concerns) })
}

func (g Guarded) concerns(check Check) bool {
	return len(check.settings) > 0 && check.skipped == "" && slices.Contains(g.components, check.Component)
}

// Regressions names each check that passes with the text before an edit and fails with the text after it. Other
// edits stay possible in a cluster that does not pass yet.
func (g Guarded) Regressions(checks []Check, before, after string) (found []string) {
	if before == after {
		return nil
	}
	old, version := g.outcome(before)
	edited, editedVersion := g.outcome(after)
	for _, check := range checks {
		if !g.concerns(check) || check.Judge(old[check.Component], version).Status != Pass {
			continue
		}
		// The kubelet's ConfigMap tells no version, but a setting that passed is one that the version has.
		if result := check.Judge(edited[check.Component], cmp.Or(editedVersion, check.settings[0].added)); result.Status == Fail {
			found = append(found, fmt.Sprintf("data.%s: kubeadm would run %s with %s %.100q, which undoes hardening check %s; %s",
				g.Key, check.Component, result.Setting, result.Value, check.ID, result.Remedy))
		}
	}
	return found
}

// outcome tells how the components would run. Text that does not parse sets nothing.
func (g Guarded) outcome(text string) (map[Component]*Process, Version) {
	file, _ := parseYAMLFile([]byte(text))
	file = cmp.Or(file, &yamlFile{})
	config, version, err := newKubeadm(file)
	if err != nil {
		config, version, _ = newKubeadm(&yamlFile{})
	}
	processes := map[Component]*Process{}
	for _, component := range g.components {
		processes[component] = config.process(component)
	}
	if processes[Kubelet] != nil && len(file.documents) > 0 {
		// This ConfigMap is the whole config file, with kubeadm's presets already in it.
		processes[Kubelet] = &Process{}
		processes[Kubelet].addConfig(decoded[map[string]any](file.documents[0]), "", g.Name)
	}
	return processes, version
}
