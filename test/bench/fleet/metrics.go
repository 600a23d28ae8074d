package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"

	"hookfleet.dev/hookfleet/pkg/api"
)

// storeRevision reads the hub's metric of that name, after a status call has brought it up to date.
func (h *hub) storeRevision(ctx context.Context) (revision float64, err error) {
	if _, err := h.status.ListPolicies(ctx, &api.ListPoliciesRequest{}); err != nil {
		return 0, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+h.HTTPAddress+"/metrics", nil)
	if err != nil {
		return 0, err
	}
	// Only a number is read, from a process that this one started.
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err
	}
	_, value, _ := strings.Cut(string(text), "\nhookfleet_hub_store_revision ")
	if _, err := fmt.Sscan(value, &revision); err != nil {
		return 0, fmt.Errorf("read the hub's metrics (%s): %w", response.Status, err)
	}
	return revision, nil
}
