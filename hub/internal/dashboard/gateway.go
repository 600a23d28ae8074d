package dashboard

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hubclient"
)

//go:embed openapi.swagger.json
var openAPI []byte

// newGateway translates /api/v1 into calls of client. It checks no credential.
func newGateway(ctx context.Context, client api.StatusServiceClient) (http.Handler, error) {
	gateway := runtime.NewServeMux(
		runtime.WithMarshalerOption(runtime.MIMEWildcard, &runtime.JSONPb{
			MarshalOptions: protojson.MarshalOptions{EmitDefaultValues: true},
		}),
		runtime.WithOutgoingHeaderMatcher(func(key string) (string, bool) { return "Hookfleet-Stale", key == hubclient.StaleHeader }),
	)
	if err := api.RegisterStatusServiceHandlerClient(ctx, gateway, client); err != nil {
		return nil, fmt.Errorf("register the JSON API: %w", err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/v1/openapi.json", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(openAPI)
	})
	mux.HandleFunc("GET /api/v1/", func(w http.ResponseWriter, r *http.Request) {
		// The gateway would pass headers on as metadata, and the browser's credential is not for the hub.
		r = r.Clone(r.Context())
		r.Header = http.Header{}
		gateway.ServeHTTP(w, r)
	})
	return mux, nil
}

// writeError answers with a gRPC status error in the gateway's form.
func writeError(w http.ResponseWriter, err error) {
	s := status.Convert(err)
	if s.Code() == codes.Unauthenticated {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	writeJSON(w, runtime.HTTPStatusFromCode(s.Code()), map[string]any{"code": s.Code(), "message": s.Message()})
}

func writeJSON(w http.ResponseWriter, code int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(value)
}
