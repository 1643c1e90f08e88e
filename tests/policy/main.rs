//! The policy is a pure function, so these tests give it a table in place of a machine.

mod files;
mod hosts;
mod origins;
mod privileges;
mod project;
mod properties;
mod specs;
mod support;
mod table;
