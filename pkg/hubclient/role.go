package hubclient

import (
	"fmt"
	"strings"

	"hookfleet.dev/hookfleet/pkg/api"
)

var roleNames = map[api.Role]string{
	api.Role_ROLE_VIEWER:        "viewer",
	api.Role_ROLE_POLICY_WRITER: "policy-writer",
	api.Role_ROLE_ADMIN:         "admin",
}

// RoleName returns a role as people write it, or nothing for an unknown one.
func RoleName(role api.Role) string { return roleNames[role] }

// ParseRole is the inverse of RoleName.
func ParseRole(name string) (api.Role, error) {
	for role, known := range roleNames {
		if strings.EqualFold(name, known) {
			return role, nil
		}
	}
	return 0, fmt.Errorf("%q is not a role; use viewer, policy-writer or admin", name)
}
