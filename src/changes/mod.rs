//! The changes that an ephemeral container made to its project.
