"""An op in terms of others, for a target that lacks it or one of its forms."""
