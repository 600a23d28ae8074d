// Command fetch gets Kubernetes' programs ahead of a test that will have no network.
package main

import (
	"log"

	"hookfleet.dev/hookfleet/test/kube"
)

func main() {
	if _, err := kube.Binary("kubelet"); err != nil {
		log.Fatal(err)
	}
}
