package tlsgate

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"google.golang.org/protobuf/proto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/tlspolicy"
)

// Nothing lists the API servers behind a load balancer, so a trial meets them by chance. One of three escapes 32
// probes twice in a million trials. Blocked settings are retried for as long as it takes, so they need longer odds.
const (
	trialProbes   = 32
	retrialProbes = 128

	callTimeout = 15 * time.Second
)

// FreshConnections returns a configuration whose every request dials anew, and so may meet another API server.
func FreshConnections(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.QPS, config.RateLimiter = -1, nil
	// This also keeps it out of the connection pool that client-go shares between equal configurations.
	config.NextProtos = []string{"http/1.1"}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return closing{next} })
	return config
}

type closing struct{ next http.RoundTripper }

func (c closing) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Close = true
	return c.next.RoundTrip(request)
}

// WouldBlock returns why these settings would be blocked if they were wanted now, or nothing. It changes nothing.
func (g *Gate) WouldBlock(ctx context.Context, wanted *api.EffectiveTLS) (reason string, err error) {
	g.mu.Lock()
	inForce := g.standing.inForce
	g.mu.Unlock()
	candidate, blocked, err := g.resolve(ctx, orDefaults(wanted))
	if candidate != nil && !covers(candidate, inForce) {
		blocked, err = g.try(ctx, candidate, trialProbes)
	}
	return blocked.reason, err
}

// examine returns where the wanted settings stand now. With an error it returns what is known so far.
func (g *Gate) examine(ctx context.Context, wanted *api.EffectiveTLS, s standing) (standing, error) {
	candidate, blocked, err := g.resolve(ctx, wanted)
	proven := candidate != nil && covers(candidate, s.inForce)
	if candidate != nil && !proven {
		probes := trialProbes
		if s.block.reason != "" {
			probes = retrialProbes
		}
		blocked, err = g.try(ctx, candidate, probes)
		proven = err == nil && blocked.reason == ""
	}
	switch {
	case proven && (s.pending || s.block.reason != "" || !proto.Equal(candidate, s.inForce)):
		return standing{inForce: candidate}, nil
	case blocked.reason != "":
		s.pending, s.block = false, blocked
	}
	if !covers(s.inForce, nil) {
		if _, probeErr := g.probe(ctx); probeErr != nil {
			err = errors.Join(err, probeErr)
		}
	}
	if alert := g.refusalAlert(err); alert != "" {
		s = suspend(s, alert)
	}
	return s, err
}

// resolve reads the client CA from its ConfigMap, if it has one. It returns a candidate, a block or an error.
func (g *Gate) resolve(ctx context.Context, wanted *api.EffectiveTLS) (*api.EffectiveTLS, block, error) {
	ref := wanted.Settings.GetClientAuth().GetCaConfigMap()
	if ref == nil {
		return wanted, block{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	name := fmt.Sprintf("ConfigMap %s/%s", ref.Namespace, ref.Name)
	configMap, err := g.Store.Client.CoreV1().ConfigMaps(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, block{"the client CA's " + name + " does not exist", "Create it, or correct tls.clientAuth.caConfigMap."}, nil
	case apierrors.IsForbidden(err):
		return nil, block{"the agent may not read the client CA's " + name, "Allow the agent's sync role to get it."}, nil
	case err != nil:
		return nil, block{}, fmt.Errorf("read %s: %w", name, err)
	}
	candidate := proto.CloneOf(wanted)
	candidate.Settings.ClientAuth.CaBundle = configMap.Data[ref.Key] + string(configMap.BinaryData[ref.Key])
	if _, unusable := tlspolicy.NewProfile(candidate.Settings, tlspolicy.Flags{}); unusable != nil {
		return nil, block{fmt.Sprintf("key %s of %s: %v", ref.Key, name, unusable), "Put the CA's certificate there, as PEM."}, nil
	}
	return candidate, block{}, nil
}

// try judges the handshakes of so many probes against a candidate, and stops at the first that would be refused.
// It bears a minority of failed probes, as from one dead pod.
func (g *Gate) try(ctx context.Context, candidate *api.EffectiveTLS, probes int) (block, error) {
	profile, unusable := tlspolicy.NewProfile(candidate.Settings, tlspolicy.Flags{})
	if unusable != nil {
		return block{fmt.Sprintf("this agent cannot apply them: %v", unusable), "Correct the policy, or upgrade the agent."}, nil
	}
	for passed, failed := 0, 0; passed < probes; {
		offer, err := g.probe(ctx)
		if err != nil {
			if failed++; failed > passed || g.refusalAlert(err) != "" {
				return block{}, err
			}
		} else if blocked := blockFor(profile.Judge(offer)); blocked.reason != "" {
			return blocked, nil
		} else {
			passed++
		}
	}
	return block{}, nil
}

func blockFor(refusal *tlspolicy.Refusal) block {
	if refusal == nil {
		return block{}
	}
	return block{"the API server " + refusal.Reason, remedies[refusal.Field]}
}

func (g *Gate) probe(ctx context.Context) (*api.Handshake, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	answer, err := g.Probe(ctx)
	if err != nil {
		return nil, err
	}
	if answer.GetHandshake() == nil {
		return nil, errors.New("the probe's answer does not describe its handshake")
	}
	return answer.Handshake, nil
}

const presentCertificate = "Run `hubctl tls apiserver-config` for this cluster and restart every API server with the files that it writes. " +
	"Where the control plane cannot be configured, use clientAuth.mode: VerifyIfGiven."

// remedies is keyed by the field of a refusal.
var remedies = map[string]string{
	"minVersion":              "Lower tls.minVersion for this cluster, or upgrade its API server.",
	"cipherSuites":            "Add a suite that the API server offers to tls.cipherSuites.",
	"curvePreferences":        "Add one of those to tls.curvePreferences, or upgrade the API server.",
	"clientAuth.mode":         presentCertificate,
	"clientAuth.ca":           "Add its issuer to the client CA, or give the API server a valid client certificate from that CA.",
	"clientAuth.allowedNames": "Add that name to tls.clientAuth.allowedNames, or give the API server a certificate with an allowed name.",
}
