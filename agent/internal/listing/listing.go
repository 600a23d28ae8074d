// Package listing reads every object of a resource in bounded memory.
package listing

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

const pageSize = 500

// Each calls each with every object of a resource, as JSON that is valid during the call. It holds one object at a
// time, since a page of large ones would not fit in memory.
func Each(ctx context.Context, client rest.Interface, resource schema.GroupVersionResource, each func([]byte) error) error {
	prefix := "/apis"
	if resource.Group == "" {
		prefix = "/api"
	}
	for token := ""; ; {
		body, err := client.Get().AbsPath(prefix, resource.Group, resource.Version, resource.Resource).
			SetHeader("Accept", "application/json").Param("limit", strconv.Itoa(pageSize)).Param("continue", token).Stream(ctx)
		if next := continuation(err); next != "" && next != token {
			token = next
			continue
		}
		if err != nil {
			return err
		}
		token, err = readPage(body, each)
		_ = body.Close()
		if err != nil || token == "" {
			return err
		}
	}
}

// continuation returns the token that comes with an expired one. It goes on after the same key in newer data, so no
// object is seen twice or missed: see handleCompactedErrorForPaging in k8s.io/apiserver's etcd3 storage.
func continuation(err error) string {
	var status apierrors.APIStatus
	if apierrors.IsResourceExpired(err) && errors.As(err, &status) {
		return status.Status().Continue
	}
	return ""
}

// readPage returns the next page's token.
func readPage(body io.Reader, each func([]byte) error) (string, error) {
	decoder := json.NewDecoder(body)
	var metadata metav1.ListMeta
	_, err := decoder.Token()
	for err == nil && decoder.More() {
		var key json.Token
		switch key, err = decoder.Token(); {
		case err != nil:
		case key == "items":
			err = readItems(decoder, each)
		case key == "metadata":
			err = decoder.Decode(&metadata)
		default:
			err = decoder.Decode(new(json.RawMessage))
		}
	}
	if err == nil {
		_, err = decoder.Token() // The closing brace shows that the page is whole.
	}
	if err != nil {
		return "", fmt.Errorf("read a page: %w", err)
	}
	return metadata.Continue, nil
}

func readItems(decoder *json.Decoder, each func([]byte) error) error {
	if opening, err := decoder.Token(); err != nil || opening == nil {
		return err
	}
	var item json.RawMessage
	for decoder.More() {
		if err := decoder.Decode(&item); err != nil {
			return err
		}
		if err := each(item); err != nil {
			return err
		}
	}
	_, err := decoder.Token()
	return err
}
