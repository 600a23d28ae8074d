version: v2
plugins:
  - local: [go, tool, protoc-gen-go]
    out: .
    opt: module=hookfleet.dev/hookfleet
  - local: [go, tool, protoc-gen-go-grpc]
    out: .
    opt: module=hookfleet.dev/hookfleet
  - local: [go, tool, protoc-gen-grpc-gateway]
    out: .
    opt: [module=hookfleet.dev/hookfleet, grpc_api_configuration=proto/gateway.yaml]
  - local: [go, tool, protoc-gen-openapiv2]
    out: hub/internal/dashboard
    types: [hookfleet.v1.StatusService]
    opt:
      - grpc_api_configuration=proto/gateway.yaml
      - openapi_configuration=proto/openapi.yaml
      - allow_merge=true
      - merge_file_name=openapi
      - openapi_naming_strategy=simple
