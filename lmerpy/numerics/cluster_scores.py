"""The sandwich of a generalised model (White 1982, Econometrica 50(1)), from each cluster's part of the gradient."""

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.numerics.laplace import LaplaceSolution
from lmerpy.numerics.solver import factorise

_LIFT = 1e-7  # added to each covariance in the conditioned basis, so that a singular one has an inverse


def influences(solution: LaplaceSolution, clusters: Ints) -> Floats:
    """(p + m, J): by how much each cluster moves the conditioned coefficients and the scalars.

    `clusters` (n,) number the rows' clusters from 0, and each holds whole groups. The sandwich is this times its
    transpose.
    """
    problem = solution.problem
    basis = solution.basis
    count = int(clusters.max()) + 1

    def by_cluster(rows: Floats) -> Floats:
        return np.reshape([np.bincount(clusters, row, count) for row in rows], (-1, count))

    by_inputs = solution.gradient_by_rows if basis.pattern.q else -2 * solution.g
    by_beta = by_cluster(basis.X * by_inputs[basis.predictors, 0])
    of_scalars = by_inputs[len(basis.units) :]
    thresholds = problem.family.thresholds
    if thresholds:
        by_scalars = thresholds.sums(thresholds.codes(solution.y), of_scalars, clusters, count)[0]
    else:
        by_scalars = by_cluster(of_scalars[:, 0])
    if not problem.points:  # a glm, whose bread is the expected information
        root = solution.joint_root[0] / np.sqrt(solution.pearson_share[0])
        return -root @ root.T @ np.vstack([by_beta, by_scalars]) / 2
    root = solution.parameter_root[0]
    gradients = np.vstack([_by_covariances(solution, clusters, count), by_beta, by_scalars])
    return -root[problem.beta.start :] @ (root.T @ gradients) / 2


def _by_covariances(solution: LaplaceSolution, clusters: Ints, count: int) -> Floats:
    """(covariance parameters, J). A group's part of the determinant's gradient is S - S C S, with S = Sigma^-1."""
    basis = solution.basis
    total = np.zeros((count, basis.covariances.size))
    if not basis.pattern.q:
        return total.T
    lifted = [matrix + _LIFT * np.eye(matrix.shape[1]) for matrix in solution.modes.covariances]
    solver = factorise(basis.Z, solution.cholesky.ZtZ, lifted)
    alpha = solution.modes.refined.alpha[0]
    implicit = solution.adjoint.alpha[0] - alpha
    directions = basis.covariances.directions(solution.params)
    for place, (factor, slots) in enumerate(zip(basis.Z.factors, basis.pattern.slots, strict=True)):
        S = np.linalg.inv(lifted[place][0])
        by_matrix = S - S @ np.moveaxis(solver.group_variances(place)[0], 2, 0) @ S
        by_matrix += np.einsum("ig,jg->gij", implicit[slots], alpha[slots])
        if solution.correction:
            by_matrix += solution.correction.by_covariance[0]
        cluster_of_group = np.empty(factor.levels, dtype=np.intp)
        cluster_of_group[factor.codes] = clusters
        np.add.at(total, cluster_of_group, np.einsum("aij,gij->ga", directions[place][0], by_matrix))
    return total.T
