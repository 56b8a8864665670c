"""Reading what tensor2tensor wrote. Nothing outside this package knows its formats."""
