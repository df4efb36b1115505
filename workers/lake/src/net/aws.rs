//! AWS credentials and SigV4, for S3, Glue and REST catalogs.

use std::io;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use async_trait::async_trait;
use icesweep_settings::{Properties, quote};
use object_store::StaticCredentialProvider;
use object_store::aws::{AmazonS3Builder, AwsAuthorizer, AwsCredential, AwsCredentialProvider};
use object_store::client::HttpRequest;

use super::{Signer, choose_crypto, credential_retries, header_value, no_credentials};
use crate::properties::{Lookup, env, misconfigured};

pub(crate) struct AwsSigner {
    credentials: AwsCredentialProvider,
    service: String,
    region: Mutex<String>,
}

impl AwsSigner {
    /// `family` starts the names of the service's own properties, as in `glue.region`.
    pub(crate) fn new(service: &str, family: &str, properties: &Properties) -> io::Result<Self> {
        let given = |family: &str, name: &str| properties.first(&[&format!("{family}.{name}")]).map(str::to_owned);
        // Carrying on as the worker itself could mean cleaning another account's tables.
        let mut identities = [family, "client"].into_iter().flat_map(|family| {
            ["assume-role.arn", "role-arn", "profile-name", "credentials-provider"]
                .map(|name| format!("{family}.{name}"))
        });
        if let Some(name) = identities.find(|name| properties.first(&[name]).is_some()) {
            return Err(misconfigured(format!(
                "{name} is not supported; give the worker that identity, or the catalog its keys"
            )));
        }
        let credentials = match [family, "client"].into_iter().find(|family| given(family, "access-key-id").is_some()) {
            Some(family) => {
                fixed(["access-key-id", "secret-access-key", "session-token"].map(|name| given(family, name)))
                    .ok_or_else(|| misconfigured(format!("{family}.access-key-id needs {family}.secret-access-key")))?
            }
            None => ambient()?,
        };
        let names = [&format!("{family}.signing-region"), &format!("{family}.region"), "client.region"];
        let region = properties.or_env(&names, &["AWS_REGION", "AWS_DEFAULT_REGION"]);
        let signer = AwsSigner { credentials, service: service.to_owned(), region: Mutex::default() };
        signer.move_to(region.as_deref().unwrap_or("us-east-1"))?;
        Ok(signer)
    }

    pub(crate) fn region(&self) -> String {
        self.region.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// A region becomes part of a host name, so it can hold nothing that would change the rest.
    pub(crate) fn move_to(&self, region: &str) -> io::Result<()> {
        if !region.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            return Err(misconfigured(format!("{} is not a region", quote(region))));
        }
        region.clone_into(&mut self.region.lock().unwrap_or_else(PoisonError::into_inner));
        Ok(())
    }

    pub(crate) fn public_endpoint(&self) -> String {
        let region = self.region();
        let country = if region.starts_with("cn-") { ".cn" } else { "" };
        format!("https://{}.{region}.amazonaws.com{country}", self.service)
    }
}

#[async_trait]
impl Signer for AwsSigner {
    async fn sign(&self, request: &mut HttpRequest) -> io::Result<()> {
        let credential = self.credentials.get_credential().await.map_err(|error| no_credentials("AWS", &error))?;
        for text in [&credential.key_id, &self.service].into_iter().chain(&credential.token) {
            header_value(text)?;
        }
        Ok(AwsAuthorizer::new(&credential, &self.service, &self.region()).try_authorize(request, None)?)
    }
}

fn fixed([key_id, secret_key, token]: [Option<String>; 3]) -> Option<AwsCredentialProvider> {
    Some(Arc::new(StaticCredentialProvider::new(AwsCredential { key_id: key_id?, secret_key: secret_key?, token })))
}

/// Variables, a web identity, the profile, the container's endpoint, then the instance's: the order of AWS's SDKs.
fn ambient() -> io::Result<AwsCredentialProvider> {
    static RENEWING: OnceLock<AwsCredentialProvider> = OnceLock::new();
    let is_set = |name: &str| env(name).is_some();
    let has_web_identity = is_set("AWS_WEB_IDENTITY_TOKEN_FILE") && is_set("AWS_ROLE_ARN");
    let from_variables = fixed(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].map(env));
    if let Some(found) = from_variables.or_else(|| profile().filter(|_| !has_web_identity)) {
        return Ok(found);
    }
    if let Some(name) = env("AWS_PROFILE").filter(|_| !has_web_identity) {
        return Err(misconfigured(format!("the credentials file has no keys for the AWS_PROFILE {}", quote(&name))));
    }
    let has_endpoint = is_set("AWS_CONTAINER_CREDENTIALS_FULL_URI");
    if has_endpoint && !has_web_identity && !is_set("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE") {
        return Err(misconfigured("AWS_CONTAINER_CREDENTIALS_FULL_URI needs AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"));
    }
    let is_in_container = has_endpoint || is_set("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    let may_ask_instance = env("AWS_EC2_METADATA_DISABLED").is_none_or(|flag| !flag.eq_ignore_ascii_case("true"));
    if !(has_web_identity || is_in_container || may_ask_instance) {
        return Err(misconfigured(
            "there are no AWS credentials: give the catalog an access key, or the worker AWS's usual variables",
        ));
    }
    if let Some(known) = RENEWING.get() {
        return Ok(known.clone());
    }
    choose_crypto();
    let store = AmazonS3Builder::from_env().with_bucket_name("unused").with_retry(credential_retries()).build();
    let store = store.map_err(|error| no_credentials("AWS", &error))?;
    Ok(RENEWING.get_or_init(|| store.credentials().clone()).clone())
}

/// The keys in the shared credentials file.
fn profile() -> Option<AwsCredentialProvider> {
    let file = env("AWS_SHARED_CREDENTIALS_FILE").or_else(|| Some(format!("{}/.aws/credentials", env("HOME")?)))?;
    let section = format!("[{}]", env("AWS_PROFILE").as_deref().unwrap_or("default"));
    let text = std::fs::read_to_string(file).ok()?;
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).skip_while(|line| *line != section).skip(1);
    let pairs = lines.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    let values: Properties = pairs.map(|(name, value)| (name.trim().to_owned(), value.to_owned())).collect();
    let names = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];
    fixed(names.map(|name| values.first(&[name]).map(str::to_owned)))
}
