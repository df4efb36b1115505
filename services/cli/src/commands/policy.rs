use anyhow::Result;
use icesweep_proto::v1::*;

use super::FULL_PAGE;
use crate::args::PolicyCommand;
use crate::client::Client;
use crate::input;
use crate::output::{Format, Grid, remark};

pub async fn run(client: &Client, command: PolicyCommand, format: Format) -> Result<()> {
    let policy = match command {
        PolicyCommand::Set { target, settings, amoro_defaults } => {
            let settings = input::pairs("policy set", &settings)?;
            let request = SetPolicyRequest { target: input::target(&target), settings, amoro_defaults };
            client.call(async |api| api.catalogs().set_policy(request.clone()).await).await?
        }
        PolicyCommand::Unset { target, names, all } => {
            let request = UnsetPolicyRequest { target: input::target(&target), names, all };
            client.call(async |api| api.catalogs().unset_policy(request.clone()).await).await?
        }
        PolicyCommand::Show { target: Some(target) } => return show(client, &target, format).await,
        PolicyCommand::Show { target: None } => return list(client, format).await,
    };
    if policy.settings.is_empty() {
        remark(&format!("{} has no policy now", policy.target));
        return Ok(format.print(&policy, [])?);
    }
    Ok(format.print(&policy, [grid(std::slice::from_ref(&policy))])?)
}

async fn show(client: &Client, target: &str, format: Format) -> Result<()> {
    let request = GetEffectiveSettingsRequest { target: input::target(target), fresh: false };
    let effective = client.call(async |api| api.catalogs().get_effective_settings(request.clone()).await).await?;
    let mut grid = Grid::with_heading(&["SETTING", "VALUE", "SOURCE"]);
    effective.settings.iter().cloned().for_each(|setting| grid.push([setting.name, setting.value, setting.source]));
    Ok(format.print(&effective, [grid])?)
}

async fn list(client: &Client, format: Format) -> Result<()> {
    let mut all = ListPoliciesResponse::default();
    loop {
        let request = ListPoliciesRequest { page_size: FULL_PAGE, page_token: all.next_page_token };
        let page = client.call(async |api| api.catalogs().list_policies(request.clone()).await).await?;
        all.policies.extend(page.policies);
        all.next_page_token = page.next_page_token;
        if all.next_page_token.is_empty() {
            return Ok(format.print(&all, [grid(&all.policies)])?);
        }
    }
}

fn grid(policies: &[Policy]) -> Grid {
    let mut grid = Grid::with_heading(&["TARGET", "SETTING", "VALUE"]);
    for policy in policies {
        policy.settings.iter().for_each(|(name, value)| grid.push([&policy.target, name, value].map(String::clone)));
    }
    grid
}
