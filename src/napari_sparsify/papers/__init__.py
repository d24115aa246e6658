"""The two papers that this package implements, and their baselines, as plain functions on arrays.

Ravishankar and Bresler, "Closed-form optimal updates in transform learning", SPARS, 2013:

    Sparse coding             transform_learning.keep_largest
    (P1), square W            transform_learning.learn_square and closed_form_update
    (P2), orthonormal W       transform_learning.learn_orthonormal and orthonormal_update
    (P3), denoising           transform_denoising.learn_while_denoising and denoise_patches
    (P4), TLMRI               transform_mri.tlmri
    K-SVD and DLMRI           ksvd.learn_ksvd and transform_mri.dlmri

Zhang, Wang, Wang and Sanei, "K-plane clustering algorithm for analysis dictionary learning",
IEEE MLSP, 2013:

    Equation 4                analysis_learning.cosparse_pursuit
    Equation 6                analysis_learning.smallest_responses
    Algorithm 1, eqs. 7, 8    analysis_learning.learn_kplane
    Its two baselines         analysis_learning.learn_subset_pursuit and learn_analysis_ksvd

`union_of_transforms` joins the two: it clusters patches, and gives each cluster a transform in
closed form. It is the model behind the default for movies.

The papers write signals as the columns of Y. Here they are rows, unless a docstring says otherwise.
"""
