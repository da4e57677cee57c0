/* Keeps the code that one role runs together. The kernel maps a program in large pieces, so a proxy would otherwise
   hold much of the controller's code in memory, and the controller much of the proxy's. A function goes with the first
   pattern that its name fits. .cargo/config.toml asks for names that spell out a generic function's types. */
SECTIONS {
  /* The compiler merges like copies of these small helpers, so a name does not tell which role runs one. */
  .text.helpers : {
    *(.text.*7raw_vec* .text.*9drop_slow* .text.*9DropGuard* .text.*5tokio4sync6notify* .text.*4core4hash3sip*)
    *(.text._RNv?s*4core3fmt*7Display3fmt* .text.*15append_elements*)
    *(.text.*3std4sync4once* .text.*3std4sync9once_lock* .text.*5tokio4sync7oneshot* .text.*subtle*)
  }
  /* Every role reads the whole command line's definition. */
  .text.arguments : {
    *(.text.*12augment_args* .text.*3Arg12value_parser* .text.*14AnyValueParser* .text.*portico_api8duration*)
  }
  /* What only describes a value for a programmer, or a mistake in some input. */
  .text.rare : {
    *(.text.*fmt..Debug* .text.*5Debug3fmt* .text.*de..Expected* .text.*8Expected3fmt* .text.*9expecting*)
    *(.text.*annotate_snippets* .text.*jsonpath_rust* .text.*4pest* .text.*5gimli* .text.*addr2line* .text.*rustc_demangle*)
  }
  .text.tools : {
    *(.text.*portico_manifest* .text.*portico_inspect* .text.*schemars* .text.*saphyr* .text.*granit*)
    *(.text.*_6notify* .text._ZN6notify* .text.*globset* .text.*clap_complete*)
    *(.text.*portico_console* .text.*portico_build* .text.*oci_client* .text.*oci_spec* .text.*reqwest* .text.*idna* .text.*icu_* .text.*_3tar*)
    *(.text.*7portico2ui* .text.*7portico5tools* .text.*7portico4demo* .text.*7portico7migrate* .text.*7portico5check*)
    *(.text.*7portico4tail* .text.*controller6survey* .text.*controller4wait* .text.*controller9uninstall*)
  }
  .text.consumer : {
    *(.text.*portico_triggers* .text.*krafka* .text.*async_nats* .text.*dalek* .text.*ruzstd* .text.*croner*)
  }
  .text.certificates : {
    *(.text.*portico_acme* .text.*instant_acme* .text.*hickory* .text.*reqsign* .text.*quick_xml* .text.*3psl*)
  }
  .text.controller : {
    *(.text.*k8s_openapi* .text.*kube_* .text.*serde_path_to_error* .text.*serde_ignored*)
    *(.text.*portico_api* .text.*portico_translate* .text.*portico_reconcile* .text.*portico_controller*)
    *(.text.*portico_tenants* .text.*portico_functions* .text.*portico_ingress* .text.*serde_value*)
    *(.text.*portico_delivery5store* .text.*portico_delivery6server* .text.*7portico10controller*)
  }
  .text.policies : {
    *(.text.*brotli* .text.*redis* .text.*3cel* .text.*cel..* .text.*jsonwebtoken*)
    *(.text.*regex* .text.*aho_corasick* .text.*ZSTD* .text.*HUF_* .text.*FSE_* .text.*miniz_oxide*)
    *(.text.*portico_transcode* .text.*prost* .text.*quinn* .text.*compcol* .text.*portico_filters*)
    *(.text.*5http3* .text.*4quic* .text.*5login* .text.*4otlp* .text.*6htauth* .text.*sha_crypt* .text.*encoding_rs*)
  }
  .text.proxy : {
    *(.text.*portico_server* .text.*portico_upstream* .text.*portico_router* .text.*portico_http* .text.*portico_net*)
    *(.text.*portico_telemetry* .text.*portico_ir* .text.*imbl*)
  }
  .text.common : {
    *(.text.*portico* .text.*clap_builder* .text.*tracing* .text.*prometheus*)
    *(.text.*tokio* .text.*rustls* .text.*tonic* .text.*hyper* .text.*2h2* .text.*h2..* .text.*4http* .text.*http..*)
    *(.text.*bytes..* .text.*5bytes* .text.*3mio* .text.*3std* .text.*4core3fmt*)
  }
} INSERT AFTER .text;
