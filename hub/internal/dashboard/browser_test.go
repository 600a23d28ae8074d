package dashboard

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/test/browser"
)

const markup = `"><img src=x onerror=alert(1)><script>alert(2)</script>`

// What cannedFleet answers.
const (
	withMarkup = iota
	withNothing
	withErrors
)

// cannedFleet answers every RPC from the response's descriptor, so that no field can be overlooked.
func cannedFleet(mode *atomic.Int32) *grpc.Server {
	methods := api.File_hookfleet_v1_status_proto.Services().Get(0).Methods()
	return grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		name, _ := grpc.MethodFromServerStream(stream)
		method := methods.ByName(protoreflect.Name(name[strings.LastIndex(name, "/")+1:]))
		if err := stream.RecvMsg(&emptypb.Empty{}); err != nil {
			return err
		}
		for {
			response := dynamicpb.NewMessage(method.Output())
			if mode.Load() == withErrors {
				return status.Error(codes.Unavailable, "the store is away")
			}
			if mode.Load() == withMarkup || method.IsStreamingServer() {
				fillMessage(response)
			}
			if err := stream.SendMsg(response); err != nil || !method.IsStreamingServer() {
				return err
			}
			time.Sleep(100 * time.Millisecond)
		}
	}))
}

func fillMessage(message protoreflect.Message) {
	for i, fields := 0, message.Descriptor().Fields(); i < fields.Len(); i++ {
		switch field := fields.Get(i); {
		case field.IsMap():
			entries := message.Mutable(field).Map()
			entries.Set(protoreflect.ValueOfString(markup).MapKey(), filled(field.MapValue(), entries.NewValue()))
		case field.IsList():
			list := message.Mutable(field).List()
			for n := 0; n == 0 || field.Name() == "periods" && n < 60; n++ {
				list.Append(filled(field, list.NewElement()))
			}
		default:
			message.Set(field, filled(field, message.NewField(field)))
		}
	}
}

func filled(field protoreflect.FieldDescriptor, value protoreflect.Value) protoreflect.Value {
	switch field.Kind() {
	case protoreflect.StringKind:
		return protoreflect.ValueOfString(markup)
	case protoreflect.BoolKind:
		return protoreflect.ValueOfBool(true)
	case protoreflect.Uint32Kind:
		return protoreflect.ValueOfUint32(uint32(field.Number()))
	case protoreflect.EnumKind:
		return protoreflect.ValueOfEnum(1)
	case protoreflect.MessageKind:
		if field.Message().FullName() == "google.protobuf.Timestamp" {
			return protoreflect.ValueOfMessage(timestamppb.Now().ProtoReflect())
		}
		if field.Message().ParentFile().Package() == "hookfleet.v1" {
			fillMessage(value.Message())
		}
	}
	return value
}

func TestPagesInABrowser(t *testing.T) {
	t.Parallel()
	var mode atomic.Int32
	local := startLocal(t, cannedFleet(&mode))
	page := browser.Start(t)
	page.Open(local.Link())
	page.AwaitText("Live")
	assert.Equal(t, "http://"+local.hosts[0]+"/", page.Eval("location.href"), "the secret has left the address")

	// Markup in any field of any answer is text, and no page is wider than a phone.
	browser.Run(page, chromedp.EmulateViewport(360, 800))
	for _, route := range [][2]string{
		{"", "Needs attention"}, {"clusters", "Every member"}, {"clusters/a", "Effective policies"}, {"policies", "What the fleet"},
		{"policies/a", "Exceptions in"}, {"denials", "Records dropped"}, {"violations", "Existing objects"},
		{"tls?cluster=a", "Effective TLS"}, {"hardening?cluster=a", "stopped passing"},
	} {
		page.Go("#/" + route[0])
		page.AwaitText(route[1])
		assert.Contains(t, page.Eval(`document.getElementById("page").innerText`), markup, route[0])
		assert.Zero(t, page.Eval(`document.querySelectorAll("main img, main script").length`), route[0])
		assert.LessOrEqual(t, page.Eval("document.documentElement.scrollWidth"), 360.0, route[0])
		assert.NotRegexp(t, `undefined|NaN|\[object`, page.Eval("document.body.innerText"), route[0])
	}

	// An unsafe address is both a problem and a reason not to scan.
	page.Go("#/tls?cluster=a")
	page.Await(`document.querySelector("td p.bad")`)

	// The keyboard reaches a section and its search; typing survives live updates, and ends up in the address.
	browser.Run(page, chromedp.KeyEvent("gd"))
	page.AwaitText("Records dropped")
	browser.Run(page, chromedp.KeyEvent("/"))
	// chromedp types the character even when the page has taken the key.
	page.Eval("document.activeElement.select()")
	browser.Run(page, chromedp.KeyEvent("go on"))
	page.Await(`location.hash === "#/denials?search=go+on"`)
	mode.Store(withNothing)
	page.AwaitText("Nothing matches")
	assert.Equal(t, "go on", page.Eval("document.activeElement.value"))

	for route, want := range map[string]string{
		"": "No cluster has joined yet", "policies": "No policy is set", "denials": "No denials yet",
		"hardening": "No hardening report yet", "nowhere": "Not found",
	} {
		page.Go("#/" + route)
		page.AwaitText(want)
	}

	mode.Store(withErrors)
	page.AwaitText("Disconnected", "The hub is not answering")
	page.Go("#/clusters")
	page.AwaitText("This page could not be loaded", "The store is away")
	mode.Store(withMarkup)
	page.AwaitText("Live", "Every member")

	// The spent link still leads the browser that spent it to the dashboard, and no other.
	page.Open(local.Link())
	page.AwaitText("Needs attention")
	page.Eval("localStorage.clear()")
	page.Open(local.Link())
	page.AwaitText("You need a new link")
}

func TestSignInInABrowser(t *testing.T) {
	t.Parallel()
	p := startProvider(t)
	hub := startHub(t, p.allowing(t, "group:platform"))
	page := browser.Start(t, chromedp.IgnoreCertErrors)

	page.Open(hub.URL + "/#/policies")
	page.Click("Continue with single sign-on")
	page.AwaitText("Your account may not view this fleet")

	p.signInAs(claims{"groups": "platform", "email": "operator@example.com"})
	page.Open(hub.URL + "/?again#/policies")
	page.Click("Continue with single sign-on")
	page.AwaitText("Live")
	assert.Equal(t, "#/policies", page.Eval("location.hash"), "a shared link survives signing in")
	page.Click("Sign out")

	for _, try := range [][2]string{{"wrong", "The token is not valid"}, {viewerToken, "Live"}} {
		page.AwaitText("Viewer token")
		page.Eval(fmt.Sprintf(`document.getElementById("token").value = %q`, try[0]))
		page.Click("Sign in with the token")
		page.AwaitText(try[1])
	}
	hub.revoked.Store(true)
	page.AwaitText("Viewer token")
}
