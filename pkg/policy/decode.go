package policy

import (
	"math"
	"reflect"
	"strconv"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/structpb"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/manifest"
)

// envelope is a FleetPolicy document around its spec. All of Kubernetes' metadata is accepted, since Helm and
// Kustomize add labels and namespaces to whatever they render; only name and resourceVersion mean anything.
type envelope struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Spec            any               `json:"spec"`
}

// asWritten keeps the meaning of an unquoted no, on or 1.10 in a field that holds text.
var asWritten = manifest.Leniency{UnquotedText: true}

// decoder fills protobuf messages from a document. Unlike protojson it goes on after a problem, and knows lines.
type decoder struct {
	document *manifest.Document
	problems manifest.Problems
}

func decodeFleetPolicy(document *manifest.Document) (*api.Policy, manifest.Problems) {
	d := &decoder{document, document.Conform(document.Root, "", reflect.TypeFor[envelope](), asWritten)}
	p := &api.Policy{Name: document.Name(), Spec: &api.PolicySpec{}}
	if spec := document.Root.Get("spec"); spec != nil && spec.Kind != manifest.Null {
		d.message(spec, "spec", p.Spec.ProtoReflect())
	}
	normalize(p.Spec)
	return p, d.problems
}

func (d *decoder) refuse(n *manifest.Node, at, message string) {
	d.problems = append(d.problems, manifest.Problem{File: d.document.File, Line: n.Line, Field: at, Message: message})
}

func (d *decoder) expect(n *manifest.Node, at string, want manifest.Kind) bool {
	if n.Kind == want || want == manifest.String && n.IsScalar() {
		return true
	}
	d.refuse(n, at, manifest.Mismatch(n, want))
	return false
}

func (d *decoder) message(n *manifest.Node, at string, m protoreflect.Message) {
	if !d.expect(n, at, manifest.Map) {
		return
	}
	fields := m.Descriptor().Fields()
	for _, f := range n.Fields {
		at, fd := at+"."+f.Text, fields.ByJSONName(f.Text)
		switch {
		case fd == nil:
			d.refuse(f.Value, at, manifest.UnknownField(f.Text, jsonNames(fields)))
		case f.Value.IsEmpty() && narrowsException(fd):
			d.refuse(f.Value, at, "is empty, which would not narrow the exception; fill it in or remove it")
		case f.Value.Kind != manifest.Null:
			d.field(f.Value, at, m, fd)
		case fd.FullName() == "hookfleet.v1.GuardRail.destinations":
			m.Mutable(fd) // The rule needs no settings, so the bare key asks for it.
		}
	}
}

// narrowsException reports whether leaving the field out makes an exception excuse more. Protobuf cannot tell an
// empty list from none, so a template that renders no namespaces would otherwise excuse them all.
func narrowsException(fd protoreflect.FieldDescriptor) bool {
	return fd.Parent().FullName() == "hookfleet.v1.Exception" && (fd.IsList() || fd.Message() != nil)
}

func jsonNames(fields protoreflect.FieldDescriptors) []string {
	names := make([]string, fields.Len())
	for i := range names {
		names[i] = fields.Get(i).JSONName()
	}
	return names
}

func (d *decoder) field(n *manifest.Node, at string, m protoreflect.Message, fd protoreflect.FieldDescriptor) {
	switch {
	case fd.IsList():
		if list := m.Mutable(fd).List(); d.expect(n, at, manifest.List) {
			for i, item := range n.Items {
				list.Append(d.value(item, at+"["+strconv.Itoa(i)+"]", fd, list.NewElement()))
			}
		}
	case fd.IsMap():
		if entries := m.Mutable(fd).Map(); d.expect(n, at, manifest.Map) {
			for _, f := range n.Fields {
				key := protoreflect.ValueOfString(f.Text).MapKey()
				entries.Set(key, d.value(f.Value, at+"["+f.Text+"]", fd.MapValue(), entries.NewValue()))
			}
		}
	default:
		m.Set(fd, d.value(n, at, fd, m.NewField(fd)))
	}
}

// value decodes one value. After a problem it returns blank, so that later items keep their indexes.
func (d *decoder) value(n *manifest.Node, at string, fd protoreflect.FieldDescriptor, blank protoreflect.Value) protoreflect.Value {
	switch fd.Kind() {
	case protoreflect.MessageKind:
		if free, ok := blank.Message().Interface().(*structpb.Struct); ok {
			d.freeForm(n, at, fd, free)
		} else {
			d.message(n, at, blank.Message())
		}
	case protoreflect.StringKind:
		if d.expect(n, at, manifest.String) {
			return protoreflect.ValueOfString(n.Text)
		}
	case protoreflect.BoolKind:
		if d.expect(n, at, manifest.Bool) {
			return protoreflect.ValueOfBool(n.Literal == "true")
		}
	default:
		if d.expect(n, at, manifest.Number) {
			return d.number(n, at, fd, blank)
		}
	}
	return blank
}

func (d *decoder) number(n *manifest.Node, at string, fd protoreflect.FieldDescriptor, blank protoreflect.Value) protoreflect.Value {
	f, _ := strconv.ParseFloat(n.Literal, 64)
	switch {
	case hasLeadingZero(n.Text):
		d.refuse(n, at, "a leading zero makes a number octal; write it without")
	case fd.Kind() == protoreflect.DoubleKind:
		return protoreflect.ValueOfFloat64(f)
	case fd.Kind() == protoreflect.Uint32Kind && f >= 0 && f <= math.MaxUint32 && f == math.Trunc(f):
		return protoreflect.ValueOfUint32(uint32(f))
	default:
		d.refuse(n, at, "must be a positive whole number, not "+n.Text)
	}
	return blank
}

func hasLeadingZero(number string) bool {
	return len(number) > 1 && number[0] == '0' && number[1] >= '0' && number[1] <= '9'
}

// freeForm decodes the two fields whose schema is not in the protos: validate, and hardening's settings.
func (d *decoder) freeForm(n *manifest.Node, at string, fd protoreflect.FieldDescriptor, into *structpb.Struct) {
	if !d.expect(n, at, manifest.Map) {
		return
	}
	if fd.FullName() == "hookfleet.v1.GuardRail.validate" {
		d.problems = append(d.problems, d.document.Conform(n, at, reflect.TypeFor[admissionv1.ValidatingAdmissionPolicySpec](), asWritten)...)
		dropNulls(n)
		dropSpecDefaults(n)
	}
	into.Fields = freeValue(n).GetStructValue().GetFields()
}

// freeValue keeps as text any scalar that would not print as it was written, such as no, 0600 or 1.10.
func freeValue(n *manifest.Node) *structpb.Value {
	switch n.Kind {
	case manifest.Null:
		return structpb.NewNullValue()
	case manifest.List:
		list := &structpb.ListValue{}
		for _, item := range n.Items {
			list.Values = append(list.Values, freeValue(item))
		}
		return structpb.NewListValue(list)
	case manifest.Map:
		fields := make(map[string]*structpb.Value, len(n.Fields))
		for _, f := range n.Fields {
			fields[f.Text] = freeValue(f.Value)
		}
		return structpb.NewStructValue(&structpb.Struct{Fields: fields})
	case manifest.Bool:
		if strings.EqualFold(n.Text, n.Literal) {
			return structpb.NewBoolValue(n.Literal == "true")
		}
	case manifest.Number:
		if f, _ := strconv.ParseFloat(n.Literal, 64); n.Text == n.Literal && math.Abs(f) < 1<<53 {
			return structpb.NewNumberValue(f)
		}
	}
	return structpb.NewStringValue(n.Text)
}
