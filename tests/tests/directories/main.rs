//! Every kind of directory, and local accounts, on containers. Each test has a lab of its own.

mod active_directory;
mod authselect;
mod computer_accounts;
mod freeipa;
mod hosted;
mod ldap;
mod local_accounts;
mod sealed;
mod site;
