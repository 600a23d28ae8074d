// Command schema prints the JSON Schema of a FleetPolicy, for editors. It reads the protos, with their comments,
// from `buf build -o -`.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	admissionv1 "k8s.io/api/admissionregistration/v1"

	"hookfleet.dev/hookfleet/pkg/manifest"
)

type schema = map[string]any

func main() {
	if err := run(os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "schema:", err)
		os.Exit(1)
	}
}

func run(in io.Reader, out io.Writer) error {
	image, err := io.ReadAll(in)
	if err != nil {
		return err
	}
	var set descriptorpb.FileDescriptorSet
	if err := proto.Unmarshal(image, &set); err != nil {
		return err
	}
	files, err := protodesc.NewFiles(&set)
	if err != nil {
		return err
	}
	spec, err := files.FindDescriptorByName("hookfleet.v1.PolicySpec")
	if err != nil {
		return err
	}
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(fleetPolicy(spec.(protoreflect.MessageDescriptor)))
}

func fleetPolicy(spec protoreflect.MessageDescriptor) schema {
	s := object(schema{
		"apiVersion": oneOf("hookfleet.dev/v1"),
		"kind":       oneOf("FleetPolicy"),
		"metadata":   schema{"type": "object", "properties": schema{"name": schema{"type": "string", "maxLength": 63}}},
		"spec":       fromMessage(spec),
	})
	s["$schema"], s["title"], s["required"] = "http://json-schema.org/draft-07/schema#", "FleetPolicy", []string{"apiVersion", "kind"}
	return s
}

func object(properties schema) schema {
	return schema{"type": "object", "properties": properties, "additionalProperties": false}
}

func oneOf(values ...string) schema { return schema{"type": "string", "enum": values} }

// refined returns the schema of a value where the protos say too little, or nil.
func refined(field protoreflect.FieldDescriptor) schema {
	switch strings.TrimPrefix(string(field.FullName()), "hookfleet.v1.") {
	case "GuardRail.action":
		return oneOf("Deny", "Warn", "Audit")
	case "GuardRail.failure_policy":
		return oneOf("Fail", "Ignore")
	case "GuardRail.validate":
		return fromType(reflect.TypeFor[admissionv1.ValidatingAdmissionPolicySpec]())
	case "PodSecurity.level":
		return oneOf("privileged", "baseline", "restricted")
	case "LabelRequirement.operator":
		return oneOf("In", "NotIn", "Exists", "DoesNotExist")
	case "TLS.min_version":
		return oneOf("VersionTLS12", "VersionTLS13", "VersionTLS11", "VersionTLS10")
	case "TLS.curve_preferences":
		return schema{"type": []string{"string", "integer"}}
	case "ClientAuth.mode":
		return oneOf("None", "VerifyIfGiven", "Require")
	}
	return nil
}

func fromMessage(message protoreflect.MessageDescriptor) schema {
	if message.FullName() == "google.protobuf.Struct" {
		return schema{"type": "object"}
	}
	properties := schema{}
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		s := fromValue(field)
		if field.IsList() {
			s = schema{"type": "array", "items": s}
		}
		properties[field.JSONName()] = described(s, field)
	}
	return described(object(properties), message)
}

func fromValue(field protoreflect.FieldDescriptor) schema {
	switch s := refined(field); {
	case s != nil:
		return s
	case field.IsMap():
		return schema{"type": "object", "additionalProperties": fromValue(field.MapValue())}
	case field.Message() != nil:
		return fromMessage(field.Message())
	case field.Kind() == protoreflect.StringKind:
		return schema{"type": "string"}
	case field.Kind() == protoreflect.BoolKind:
		return schema{"type": "boolean"}
	case field.Kind() == protoreflect.DoubleKind:
		return schema{"type": "number"}
	}
	return schema{"type": "integer", "minimum": 0}
}

func described(s schema, by protoreflect.Descriptor) schema {
	if words := strings.Fields(by.ParentFile().SourceLocations().ByDescriptor(by).LeadingComments); len(words) > 0 {
		s["description"] = strings.Join(words, " ")
	}
	return s
}

// fromType covers the types in a ValidatingAdmissionPolicy, whose scalars are all text.
func fromType(t reflect.Type) schema {
	switch t.Kind() {
	case reflect.Pointer:
		return fromType(t.Elem())
	case reflect.Slice:
		return schema{"type": "array", "items": fromType(t.Elem())}
	case reflect.Map:
		return schema{"type": "object", "additionalProperties": fromType(t.Elem())}
	case reflect.Struct:
		properties := schema{}
		for name, field := range manifest.JSONFields(t) {
			properties[name] = fromType(field)
		}
		return object(properties)
	}
	return schema{"type": "string"}
}
