static_resources:
  listeners:
    - name: plain
      address: {socket_address: {address: 127.0.0.1, port_value: $PLAIN}}
      filter_chains:
        - filters: &filters
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: web
                use_remote_address: true
                always_set_request_id_in_response: true
                access_log:
                  - name: envoy.access_loggers.stdout
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
                      log_format:
                        json_format:
                          time: "%START_TIME%"
                          client: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"
                          port: "%DOWNSTREAM_LOCAL_PORT%"
                          host: "%REQ(:AUTHORITY)%"
                          method: "%REQ(:METHOD)%"
                          path: "%REQ(:PATH)%"
                          protocol: "%PROTOCOL%"
                          status: "%RESPONSE_CODE%"
                          route: "%UPSTREAM_CLUSTER%"
                          endpoint: "%UPSTREAM_HOST%"
                          response_ms: "%RESPONSE_DURATION%"
                          duration_ms: "%DURATION%"
                          bytes_sent: "%BYTES_SENT%"
                          request_id: "%REQ(X-REQUEST-ID)%"
                          user_agent: "%REQ(USER-AGENT)%"
                route_config:
                  request_headers_to_add:
                    - header: {key: x-forwarded-host, value: "%REQ(:AUTHORITY)%"}
                    - header: {key: x-real-ip, value: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"}
                  response_headers_to_add:
                    - header: {key: strict-transport-security, value: max-age=31536000; includeSubDomains}
                  virtual_hosts:
                    - name: all
                      domains: ["*"]
                      routes: [{match: {prefix: /}, route: {cluster: backend}}]
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
    - name: tls
      address: {socket_address: {address: 127.0.0.1, port_value: $TLS}}
      filter_chains:
        - filters: *filters
          transport_socket:
            name: envoy.transport_sockets.tls
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
              common_tls_context:
                alpn_protocols: [h2, http/1.1]
                tls_certificates: [{certificate_chain: {filename: tls.crt}, private_key: {filename: tls.key}}]
  clusters:
    - name: backend
      load_assignment:
        cluster_name: backend
        endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: $BACKEND}}}}]}]
