openapiOptions:
  file:
  - file: hookfleet/v1/status.proto
    option:
      info: {title: Hookfleet status API, version: v1}
      schemes: [HTTPS]
      securityDefinitions:
        security:
          viewerToken:
            type: TYPE_API_KEY
            in: IN_HEADER
            name: Authorization
            description: "Bearer, a space and a viewer token. A user's client certificate serves instead."
      security:
      - securityRequirement: {viewerToken: {}}
