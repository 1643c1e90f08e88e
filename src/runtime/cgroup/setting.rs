//! A value for one cgroup file.

#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub file: String,
    pub value: String,
    pub if_missing: IfMissing,
}

/// What to do on a kernel that lacks the file.
#[derive(Clone, Debug, PartialEq)]
pub enum IfMissing {
    Fail,
    /// The kernel behaves as asked anyway.
    Skip,
    Use(Box<Setting>),
}

impl Setting {
    pub fn new(file: impl Into<String>, value: impl ToString) -> Setting {
        Setting {
            file: file.into(),
            value: value.to_string(),
            if_missing: IfMissing::Fail,
        }
    }

    pub fn optional_if(mut self, optional: bool) -> Setting {
        if optional {
            self.if_missing = IfMissing::Skip;
        }
        self
    }

    pub fn or(mut self, other: Setting) -> Setting {
        self.if_missing = IfMissing::Use(other.into());
        self
    }

    pub fn controller(&self) -> &str {
        self.file.split('.').next().unwrap_or_default()
    }

    /// Whether the file holds one value, not an entry for each device.
    pub fn is_scalar(&self) -> bool {
        !matches!(
            self.controller(),
            "io" | "blkio" | "rdma" | "net_prio" | "misc"
        )
    }
}
