//! What both tool roles share.
