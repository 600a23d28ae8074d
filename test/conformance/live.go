package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/test/corpus"
	"hookfleet.dev/hookfleet/test/devfleet"
)

// liveAgent is a hub and one member, whose agent gets each policy from set-policy and the reviews over TLS.
type liveAgent struct {
	dir    string
	fleet  *devfleet.Fleet
	client *http.Client
}

func startAgent(ctx context.Context, bin string, policies []corpus.Policy) (_ *liveAgent, err error) {
	a := &liveAgent{}
	if a.dir, err = os.MkdirTemp("", "hookfleet-conformance-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			a.stop()
		}
	}()
	if a.fleet, err = devfleet.Start(ctx, devfleet.Options{Dir: a.dir, Bin: bin, Members: 1}); err != nil {
		return nil, err
	}
	config, err := a.fleet.Members[0].WebhookTLS(ctx)
	if err != nil {
		return nil, err
	}
	a.client = &http.Client{Transport: &http.Transport{TLSClientConfig: config}}
	return a, a.createNamespaces(ctx, policies)
}

func (a *liveAgent) stop() {
	if a.fleet != nil {
		a.fleet.Stop()
	}
	os.RemoveAll(a.dir)
}

func (a *liveAgent) createNamespaces(ctx context.Context, policies []corpus.Policy) error {
	made := map[string]bool{"": true}
	for _, policy := range policies {
		for _, c := range policy.Cases {
			var review struct{ Request struct{ Namespace string } }
			if err := json.Unmarshal(c.Review, &review); err != nil {
				return fmt.Errorf("case %q: %w", c.Name, err)
			}
			if name := review.Request.Namespace; !made[name] {
				made[name] = true
				namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
				_, err := a.fleet.Members[0].Admin.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
				if client.IgnoreAlreadyExists(err) != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (a *liveAgent) judge(ctx context.Context, policy corpus.Policy) ([]string, error) {
	if err := a.fleet.Hubctl(ctx, "", "set-policy", "corpus", "-f", policy.Path, "--all-clusters", "--allow-missing-params", "--wait").Err(); err != nil {
		return nil, err
	}
	var differences []string
	for _, c := range policy.Cases {
		response, err := a.post(ctx, c.Review)
		if err != nil {
			return differences, fmt.Errorf("case %q: %w", c.Name, err)
		}
		verdict, text := "allow", strings.Join(response.Warnings, "\n")
		if !response.Allowed {
			verdict, text = "deny", response.Result.Message
		} else if text != "" {
			verdict = "warn"
		}
		// The first line names the policy and the rule before Kubernetes' message, and may name the field after it.
		first := regexp.MustCompile(`^policy "corpus", rule "[^"]+": ` + regexp.QuoteMeta(c.Message) + `( \[.*\])?(\n|$)`)
		differences = append(differences, difference(c, verdict, text, first.MatchString(text)))
	}
	return differences, nil
}

func (a *liveAgent) post(ctx context.Context, review []byte) (*admissionv1.AdmissionResponse, error) {
	url := "https://" + a.fleet.Members[0].WebhookAddress + names.PathAll
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(review))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := a.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var reply admissionv1.AdmissionReview
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil || reply.Response == nil {
		return nil, fmt.Errorf("the agent answered %s with no review", response.Status)
	}
	return reply.Response, nil
}
