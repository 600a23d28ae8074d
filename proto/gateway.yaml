# The JSON routes of the status API. All are GET: nothing here changes the fleet.
type: google.api.Service
config_version: 3
http:
  rules:
  - {selector: hookfleet.v1.StatusService.GetOverview, get: /api/v1/overview}
  - {selector: hookfleet.v1.StatusService.GetClusterMap, get: /api/v1/cluster-map}
  - {selector: hookfleet.v1.StatusService.ListClusters, get: /api/v1/clusters}
  - {selector: hookfleet.v1.StatusService.GetCluster, get: "/api/v1/clusters/{name}"}
  - {selector: hookfleet.v1.StatusService.ListPolicies, get: /api/v1/policies}
  - {selector: hookfleet.v1.StatusService.GetPolicy, get: "/api/v1/policies/{name}"}
  - {selector: hookfleet.v1.StatusService.ListRevisions, get: "/api/v1/policies/{policy}/revisions"}
  - {selector: hookfleet.v1.StatusService.GetRevision, get: "/api/v1/policies/{policy}/revisions/{number}"}
  - {selector: hookfleet.v1.StatusService.DiffRevisions, get: "/api/v1/policies/{policy}/diff"}
  - {selector: hookfleet.v1.StatusService.ListDenials, get: /api/v1/denials}
  - {selector: hookfleet.v1.StatusService.GetDenialSeries, get: /api/v1/denial-series}
  - {selector: hookfleet.v1.StatusService.ListViolations, get: /api/v1/violations}
  - {selector: hookfleet.v1.StatusService.ListTLSReports, get: /api/v1/tls-reports}
  - {selector: hookfleet.v1.StatusService.ListHardeningReports, get: /api/v1/hardening-reports}
  - {selector: hookfleet.v1.StatusService.Watch, get: /api/v1/watch}
