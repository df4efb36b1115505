//! OpenTelemetry spans, exported over OTLP if the `OTEL_*` variables name a collector.
//!
//! A process outlives any one coordinator or worker, so its spans cannot be objects that stay open. Their ids are
//! derived from names instead: every node works out the same ones, and whoever sees a span end reports it whole.

use std::collections::HashMap;
use std::fmt;
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, UNIX_EPOCH};

use icesweep_settings::digest;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanContext, SpanKind, Status, TraceContextExt, TraceState};
use opentelemetry::{Context, InstrumentationScope, KeyValue, SpanId, TraceFlags, TraceId, Value};
use opentelemetry_otlp::{ExporterBuildError, SpanExporter, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{BatchSpanProcessor, Config, SamplingDecision, ShouldSample, SpanData, SpanProcessor};
use tonic::transport::ClientTlsConfig;

pub const TRACEPARENT: &str = "traceparent";
const LAST_EXPORT_PATIENCE: Duration = Duration::from_millis(500);

/// It has a thread and a bounded queue of its own, so a dead collector holds up nothing.
static PROCESSOR: OnceLock<BatchSpanProcessor> = OnceLock::new();
static SAMPLER: LazyLock<Box<dyn ShouldSample>> = LazyLock::new(|| Config::default().sampler);

/// Names a span. It is written as a W3C `traceparent`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SpanRef {
    trace: TraceId,
    span: SpanId,
    is_sampled: bool,
}

impl SpanRef {
    pub fn parse(traceparent: &str) -> Option<Self> {
        let carrier = HashMap::from([(TRACEPARENT.to_owned(), traceparent.to_owned())]);
        let context = TraceContextPropagator::new().extract(&carrier);
        let found = Some(context.span().span_context().clone()).filter(SpanContext::is_valid)?;
        Some(SpanRef { trace: found.trace_id(), span: found.span_id(), is_sampled: found.is_sampled() })
    }

    /// The top span of ours, in the `caller`'s trace or in one of its own.
    pub fn top(caller: Option<SpanRef>, name: &str) -> Self {
        let trace = caller.map_or_else(|| TraceId::from(hash(name)), |caller| caller.trace);
        let parent = caller.map(|caller| Context::new().with_remote_span_context(caller.context()));
        let sampling = SAMPLER.should_sample(parent.as_ref(), trace, name, &SpanKind::Internal, &[], &[]);
        let is_sampled = sampling.decision == SamplingDecision::RecordAndSample;
        SpanRef { trace, span: SpanId::INVALID, is_sampled }.child(name)
    }

    pub fn child(&self, name: &str) -> Self {
        SpanRef { span: SpanId::from(hash(&format!("{} {} {name}", self.trace, self.span)) as u64), ..*self }
    }

    /// For a process's span: the child that the coordinator reports, and under which the worker puts its own.
    pub fn attempt(&self, number: i32) -> Self {
        self.child(&format!("attempt {number}"))
    }

    pub fn trace_id(&self) -> String {
        self.trace.to_string()
    }

    fn context(&self) -> SpanContext {
        let flags = TraceFlags::default().with_sampled(self.is_sampled);
        SpanContext::new(self.trace, self.span, flags, false, TraceState::NONE)
    }
}

impl fmt::Display for SpanRef {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "00-{}-{}-0{}", self.trace, self.span, u8::from(self.is_sampled))
    }
}

fn hash(name: &str) -> u128 {
    u128::from_str_radix(&digest(name), 16).unwrap_or(1)
}

/// A span that has ended.
#[must_use]
pub struct Span(SpanData);

impl Span {
    pub fn new(name: impl Into<String>, own: SpanRef, parent: Option<SpanRef>, start_ms: i64, end_ms: i64) -> Self {
        let at = |epoch_ms: i64| UNIX_EPOCH + Duration::from_millis(epoch_ms.max(0).unsigned_abs());
        Span(SpanData {
            span_context: own.context(),
            parent_span_id: parent.map_or(SpanId::INVALID, |parent| parent.span),
            parent_span_is_remote: false,
            span_kind: SpanKind::Internal,
            name: name.into().into(),
            start_time: at(start_ms),
            end_time: at(end_ms.max(start_ms)),
            attributes: Vec::new(),
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: Status::Unset,
            instrumentation_scope: InstrumentationScope::builder("icesweep").build(),
        })
    }

    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.0.attributes.push(KeyValue::new(format!("icesweep.{key}"), value));
        self
    }

    pub fn with_error(mut self, error: Option<String>) -> Self {
        self.0.status = error.map_or(Status::Unset, Status::error);
        self
    }

    pub fn export(self) {
        if let Some(processor) = PROCESSOR.get().filter(|_| self.0.span_context.is_sampled()) {
            processor.on_end(self.0);
        }
    }
}

pub fn is_exporting() -> bool {
    PROCESSOR.get().is_some()
}

fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_ascii_lowercase()).filter(|value| !value.is_empty())
}

fn otlp_variable(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

pub(crate) fn start_export(binary: &'static str) {
    let is_asked_for = match variable("OTEL_TRACES_EXPORTER") {
        Some(exporters) => exporters.contains("otlp"),
        None => otlp_variable("ENDPOINT").is_some(),
    };
    if !is_asked_for || variable("OTEL_SDK_DISABLED").is_some_and(|value| value == "true") {
        return;
    }
    // The error may quote the endpoint or a header, and either may hold a secret.
    let Ok(exporter) = exporter() else {
        return tracing::error!("traces are not exported: check the OTEL_EXPORTER_OTLP_* variables");
    };
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|pairs| pairs.contains("service.name="));
    let resource = Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let mut processor = BatchSpanProcessor::builder(exporter).build();
    processor.set_resource(&if is_named { resource } else { resource.with_service_name(binary) }.build());
    PROCESSOR.get_or_init(|| processor);
}

fn exporter() -> Result<SpanExporter, ExporterBuildError> {
    // It fails only if a provider is there already.
    let _ = crate::crypto::crypto().install_default();
    match otlp_variable("PROTOCOL").as_deref() {
        Some("grpc") if otlp_variable("ENDPOINT").is_some_and(|url| url.starts_with("https:")) => {
            SpanExporter::builder().with_tonic().with_tls_config(ClientTlsConfig::new().with_native_roots()).build()
        }
        _ => SpanExporter::builder().build(),
    }
}

pub(crate) fn finish_export() {
    if let Some(processor) = PROCESSOR.get() {
        // Spans that the collector does not take in time are dropped.
        let _ = processor.shutdown_with_timeout(LAST_EXPORT_PATIENCE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALLER: &str = "00-000000000000000000000000000000ab-00000000000000cd-00";

    #[test]
    fn a_span_joins_its_callers_trace_and_sampling() {
        let caller = SpanRef::parse(CALLER).unwrap();
        assert_eq!(caller.to_string(), CALLER);
        let top = SpanRef::top(Some(caller), "process 1");
        assert_eq!((top.trace, top.is_sampled), (caller.trace, false));
        assert_ne!(top.span, SpanRef::top(Some(caller), "process 2").span);
    }

    #[test]
    fn without_a_caller_each_name_has_its_own_trace() {
        assert_eq!(SpanRef::parse("00-0-0-00"), None);
        assert_eq!(SpanRef::top(None, "a"), SpanRef::top(None, "a"));
        assert_ne!(SpanRef::top(None, "a").trace, SpanRef::top(None, "b").trace);
    }
}
