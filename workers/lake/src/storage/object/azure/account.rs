//! Where an Azure storage account is, and its credentials.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use icesweep_settings::{Properties, quote};
use object_store::ClientConfigKey;
use object_store::azure::{
    AzureAuthorizer, AzureConfigKey, AzureCredential, AzureCredentialProvider, MicrosoftAzureBuilder,
};
use object_store::client::HttpRequest;

use crate::net::{self, Signer, endpoint, header_value};
use crate::properties::{Lookup, env, misconfigured};

/// Credentials go only to these, or to an endpoint that the operator names: a table's paths can name any host.
const CLOUDS: [&str; 4] =
    ["core.windows.net", "core.chinacloudapi.cn", "core.usgovcloudapi.net", "fabric.microsoft.com"];

type Config = Vec<(AzureConfigKey, String)>;

pub(super) struct Account {
    pub endpoint: String,
    name: String,
    credentials: AzureCredentialProvider,
}

impl Account {
    /// `host` is empty for a path that names only its container.
    pub(super) fn new(host: &str, properties: &Properties) -> io::Result<Self> {
        let (named, domain) = host.split_once('.').unwrap_or((host, ""));
        let cloud = domain.strip_prefix("dfs.").unwrap_or(CLOUDS[0]);
        let of_account = |name: &str| {
            let hosts = [host, &format!("{named}.blob.{cloud}"), named].map(|host| format!("{name}.{host}"));
            properties.first(&[&hosts[0], &hosts[1], &hosts[2], name])
        };
        // Java takes an endpoint here, and PyIceberg a true connection string.
        let connection = of_account("adls.connection-string").unwrap_or_default();
        let pairs = connection.split(';').filter_map(|pair| pair.split_once('='));
        let parts: Properties = pairs.map(|(name, value)| (name.trim().to_owned(), value.to_owned())).collect();

        let given = ["adls.account-name", "adls.auth.shared-key.account.name"];
        let name = (Some(named).filter(|name| !name.is_empty()).or(parts.first(&["AccountName"])).map(str::to_owned))
            .or_else(|| properties.or_env(&given, &["AZURE_STORAGE_ACCOUNT_NAME"]))
            .ok_or_else(|| misconfigured("the path names no account, so set adls.account-name"))?;
        let address = (parts.first(&["BlobEndpoint"]).or(Some(connection).filter(|text| text.starts_with("http"))))
            .map(str::to_owned)
            .or_else(|| properties.or_env(&["adls.endpoint"], &["AZURE_STORAGE_ENDPOINT"]));
        let is_account = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let endpoint = match address {
            _ if !is_account => return Err(misconfigured(format!("{} is no account's name", quote(&name)))),
            Some(address) => endpoint("adls.endpoint", &address.replacen(".dfs.", ".blob.", 1))?,
            None if CLOUDS.contains(&cloud) => format!("https://{name}.blob.{cloud}"),
            None => {
                return Err(misconfigured(format!("{} is not one of Azure's hosts; set adls.endpoint", quote(host))));
            }
        };

        use AzureConfigKey::{AccessKey, AuthorityId, ClientId, ClientSecret, SasKey, Token};
        let key = properties.first(&["adls.account-key", "adls.auth.shared-key.account.key"]);
        let config = [
            (SasKey, of_account("adls.sas-token").or(parts.first(&["SharedAccessSignature"]))),
            (AccessKey, key.or(parts.first(&["AccountKey"]))),
            (Token, properties.first(&["adls.token"])),
            (ClientSecret, properties.first(&["adls.client-secret"])),
        ];
        let secret = config.into_iter().find(|(_, value)| value.is_some());
        let ids =
            [(ClientId, properties.first(&["adls.client-id"])), (AuthorityId, properties.first(&["adls.tenant-id"]))];
        if secret.is_some_and(|(key, _)| key == ClientSecret) && ids.iter().any(|(_, id)| id.is_none()) {
            return Err(misconfigured("adls.client-secret needs adls.client-id and adls.tenant-id"));
        }
        let config = secret.into_iter().chain(ids).filter_map(|(key, value)| Some((key, value?.to_owned())));
        Ok(Account { endpoint, credentials: credentials(&name, config.collect(), secret.is_some())?, name })
    }
}

/// Without a secret: variables, a workload identity, then a managed one. Those tokens are kept between jobs.
fn credentials(account: &str, config: Config, has_secret: bool) -> io::Result<AzureCredentialProvider> {
    static AMBIENT: Mutex<BTreeMap<Vec<String>, AzureCredentialProvider>> = Mutex::new(BTreeMap::new());
    let mut ambient = AMBIENT.lock().unwrap_or_else(PoisonError::into_inner);
    let identity: Vec<String> = config.iter().map(|(_, value)| value.clone()).collect();
    if let Some(known) = ambient.get(&identity).filter(|_| !has_secret) {
        return Ok(known.clone());
    }
    net::choose_crypto();
    let builder = if has_secret { MicrosoftAzureBuilder::new() } else { MicrosoftAzureBuilder::from_env() };
    let authority = env("AZURE_AUTHORITY_HOST").map(|host| (AzureConfigKey::AuthorityHost, host));
    let plain_http = env("AZURE_ALLOW_HTTP").map(|flag| (AzureConfigKey::Client(ClientConfigKey::AllowHttp), flag));
    let builder = config
        .into_iter()
        .chain(authority)
        .chain(plain_http)
        .fold(builder, |builder, (key, value)| builder.with_config(key, value));
    let store =
        builder.with_account(account).with_container_name("unused").with_retry(net::credential_retries()).build();
    // Its message could quote the secret.
    let store =
        store.map_err(|_| misconfigured("the Azure credentials are malformed: a key is Base64, and a SAS a query"))?;
    if !has_secret {
        ambient.insert(identity, store.credentials().clone());
    }
    Ok(store.credentials().clone())
}

impl Account {
    async fn credential(&self) -> io::Result<Arc<AzureCredential>> {
        self.credentials.get_credential().await.map_err(|error| net::no_credentials("Azure", &error))
    }

    /// The URL of a blob as a copy's source, which needs a SAS of its own.
    pub(super) async fn source_url(&self, url: String) -> io::Result<String> {
        Ok(match &*self.credential().await? {
            AzureCredential::SASToken(pairs) => {
                let pairs: Vec<String> =
                    pairs.iter().map(|(name, value)| format!("{name}={}", net::encode(value))).collect();
                format!("{url}?{}", pairs.join("&"))
            }
            _ => url,
        })
    }
}

#[async_trait]
impl Signer for Account {
    async fn sign(&self, request: &mut HttpRequest) -> io::Result<()> {
        let credential = self.credential().await?;
        if let AzureCredential::BearerToken(token) = &*credential {
            header_value(token)?;
        }
        Ok(AzureAuthorizer::new(&credential, &self.name).try_authorize(request)?)
    }
}
