//! The cryptography behind every TLS connection.

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds with only a C compiler")]
pub fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
