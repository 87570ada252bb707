"""Other tools' dataset formats, each with its reader beside its writer."""
