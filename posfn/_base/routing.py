"""scikit-learn's metadata routing, for the estimators that tune on folds."""

from typing import Any

from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object


class RoutesGroups:
    """Ask for `groups` if the splitter `cv` does, unless `set_fit_request` has decided."""

    cv: Any

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the metadata that each method asks for. `fit` asks for `groups` if `cv` does."""
        request = super().get_metadata_routing()  # type: ignore[misc]
        if request.fit.requests.get("groups", False) is None:
            wanted = get_routing_for_object(self.cv).split.requests.get("groups", False)
            request.fit.add_request(param="groups", alias=wanted)
        return request
