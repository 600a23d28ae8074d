// Package dashboard serves the status API as JSON, and the web app that reads it: from the hub for a team, and
// from hubctl on loopback for one operator.
package dashboard

import (
	"embed"
	"io/fs"
	"net/http"
)

//go:embed web
var embedded embed.FS

// contentSecurityPolicy allows this origin's files and API and nothing else. With no Trusted Types policy, the
// browser refuses every way of turning a string into markup or code.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " +
	"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'; trusted-types 'none'"

// signInInfo tells the web app how one signs in here.
type signInInfo struct {
	// Local is true for hubctl's server, whose only way in is the one-time link.
	Local bool `json:"local"`
	OIDC  bool `json:"oidc"`
	// User is who holds the browser's session cookie, if anyone.
	User string `json:"user"`
}

// newSite routes the web app, which holds no data and is public, and the API, which the caller has guarded.
func newSite(guardedAPI http.Handler) *http.ServeMux {
	files, _ := fs.Sub(embedded, "web") // fails only for an invalid name
	mux := http.NewServeMux()
	mux.Handle("/api/", guardedAPI)
	mux.Handle("GET /assets/", http.FileServerFS(files))
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { writePage(w, http.StatusOK) })
	return mux
}

func writePage(w http.ResponseWriter, code int) {
	page, _ := embedded.ReadFile("web/index.html") // embedded at build time
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(code)
	_, _ = w.Write(page)
}

// harden sets the headers of every answer, and refuses posts from other sites.
func harden(next http.Handler) http.Handler {
	next = http.NewCrossOriginProtection().Handler(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentSecurityPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}
