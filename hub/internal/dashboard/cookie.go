package dashboard

import "net/http"

// cookie lasts until the browser closes. Its prefix keeps other hosts, and plain HTTP, from setting it.
type cookie struct {
	name     string
	sameSite http.SameSite
}

var (
	// sessionCookie holds a random secret, by whose hash the hub finds the session.
	sessionCookie = cookie{"__Host-hookfleet-session", http.SameSiteStrictMode}
	// attemptCookie is lax, since the provider's redirect comes from another site.
	attemptCookie = cookie{"__Host-hookfleet-sign-in", http.SameSiteLaxMode}
)

func (c cookie) write(w http.ResponseWriter, value string) { c.set(w, value, 0) }

func (c cookie) clear(w http.ResponseWriter) { c.set(w, "", -1) }

func (c cookie) set(w http.ResponseWriter, value string, maxAge int) {
	http.SetCookie(w, &http.Cookie{
		Name: c.name, Value: value, Path: "/", MaxAge: maxAge, Secure: true, HttpOnly: true, SameSite: c.sameSite,
	})
}

func (c cookie) read(r *http.Request) string {
	found, err := r.Cookie(c.name)
	if err != nil {
		return ""
	}
	return found.Value
}
