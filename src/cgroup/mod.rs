//! Control groups: placement, limits, device rules and statistics.
