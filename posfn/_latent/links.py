"""Choose the members: the likelihoods under which the latent function predicts best."""

from posfn._latent import priors
from posfn._latent.blocks import Near
from posfn._latent.evidence import Fit
from posfn._latent.likelihood import Likelihood
from posfn._latent.rows import Rows

MEMBERS, STEPS = 2, 8  # a third member added little but time


def as_learned(
    wanted: tuple[Likelihood, ...], learned: tuple[Likelihood, ...]
) -> tuple[Likelihood, ...]:
    """Return the likelihoods in the order, and with the variance, that the terms learned."""
    named = {each.link.name: each for each in wanted}
    known = [named[e.link.name].like(e) for e in learned if e.link.name in named]
    others = [each for each in wanted if each.link.name not in [e.link.name for e in known]]
    return (*known, *others)


def fit_members(
    fit: Fit, likelihoods: tuple[Likelihood, ...], rows: Rows, near: Near | None
) -> list[Fit]:
    """Go on from `fit` under the best likelihoods, with the local term if that predicts better."""
    fit = fit.without_grain(rows)
    judge = fit.likelihood

    def error(fit: Fit) -> float:
        deviance = judge.deviance(rows, fit.left_out_means(rows))
        fit.posterior.lighten()
        return deviance

    def refitted(fit: Fit, likelihood: Likelihood) -> Fit:
        return fit.measured(rows).under(likelihood).improved(rows, near=near, n_updates=2)

    if near is not None:  # uneven noise can pass for a local term, but then it predicts no better
        fit = min(fit, fit.measured(rows).improved(rows, near=near), key=error)
    judge, near = judge.with_noise_of(rows, fit.left_out_means(rows)), fit.posterior.near
    if near is not None or fit.likelihood.like(judge) != fit.likelihood:
        fit = refitted(fit, fit.likelihood.like(judge))
    fits = [fit]
    for each in likelihoods[1:]:
        if len(fits) > 1 and fits[0].likelihood.link.name != "sqrt":
            break  # it lies between the other two links, so the last is further off
        rival = refitted(fit, each.like(judge))
        if error(rival) < error(fits[0]):
            fits.insert(0, rival.measured(rows).improved(rows, STEPS, near=near))
        else:
            fits.append(rival)
    ranked = sorted(((error(each), each) for each in fits), key=lambda pair: pair[0])[:MEMBERS]
    return [each for own, each in ranked if not own > priors.WORST_MEMBER * ranked[0][0]]
