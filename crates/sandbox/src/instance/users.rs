//! The users that a command can run as.

use arenite_common::{Error, Result};
use arenite_isolation::Layout;
use arenite_protocol::{Account, Ids};

use super::handle::Instance;

impl Instance {
    pub fn own_account(&self) -> Account {
        let Layout { user, user_name, home, shell, .. } = &self.facts().layout;
        let home = home.display().to_string();
        let shell = shell.display().to_string();
        Account { name: user_name.clone(), ids: *user, groups: None, home, shell }
    }

    /// Any user that the sandbox has now, by name or number.
    pub async fn account(&self, name: &str) -> Result<Account> {
        let own = self.own_account();
        if name == own.name {
            return Ok(own);
        }
        let account = self.files().await?.account(name).await?;
        if self.facts().one_id && account.ids != own.ids {
            return Err(Error::invalid(format!(
                "cannot act as {name:?}: the sandbox has no id but that of {:?}; give the server's user subordinate ids, or run it as root",
                own.name
            )));
        }
        Ok(account)
    }

    /// Where `sudo` is granted: root, with the home of the sandbox's own user.
    pub(crate) fn sudo_account(&self) -> Option<Account> {
        if !self.facts().sudo || self.facts().one_id {
            return None;
        }
        Some(Account { name: "root".into(), ids: Ids::ROOT, ..self.own_account() })
    }
}
