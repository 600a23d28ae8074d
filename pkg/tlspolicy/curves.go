package tlspolicy

import (
	"crypto/tls"
	"slices"
)

// Curves returns the allowed key exchanges, or none if Go's defaults apply.
func (p *Profile) Curves() []tls.CurveID { return slices.Clone(p.curves) }
