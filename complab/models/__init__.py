"""The models that can be trained, behind the interface of `base.Model`."""
