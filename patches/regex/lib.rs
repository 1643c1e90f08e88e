//! oci-spec and libcontainer check a few ASCII settings with regex, and ask for its Unicode tables.
//! Those are 100 KB of pointers, which every start of a position-independent program relocates.

pub use regex_lite::*;
