"""From one framework's ops to another's."""
