"""The two papers that this package implements, and their baselines, as plain functions on arrays.

Ravishankar and Bresler, "Closed-form optimal updates in transform learning", SPARS, 2013:

    Synthesis sparse coding   ksvd.matching_pursuit
    Analysis sparse coding    analysis_learning.cosparse_pursuit
    Transform sparse coding   transform_learning.keep_largest
    (P1), square W            transform_learning.learn_square and closed_form_update
    Its regularizer Q(W)      transform_learning.regularizer
    Its update by CG          transform_learning.conjugate_gradient_update
    (P2), orthonormal W       transform_learning.learn_orthonormal and orthonormal_update
    Initializations, NSE      problem.STARTS and Iterate.nse
    Recovery PSNR             `psnr` in models/approximation.py
    (P3), denoising           transform_denoising.learn_while_denoising and denoise_patches
    Averaging its x_j         `PatchAverager`, as used in priors/published.py
    (P4), TLMRI               transform_mri.tlmri, with F_u and eta from mri/published.py
    K-SVD and DLMRI           ksvd.learn_ksvd and transform_mri.dlmri

Zhang, Wang, Wang and Sanei, "K-plane clustering algorithm for analysis dictionary learning",
IEEE MLSP, 2013:

    Equations 1 to 3          No code: they state the model. l is n - LearningProblem.sparsity
    Equation 4                analysis_learning.cosparse_pursuit
    Equation 5                The `responses` in analysis_learning.learn_kplane
    Equation 6                analysis_learning._iterate, with co-supports by smallest_responses
    Algorithm 1, eqs. 7, 8    analysis_learning.learn_kplane
    Equation 9                Left out, since noisy signals never meet it
    Equation 10               `psnr` in core/metrics.py, over the image and not over its patches
    Its two baselines         analysis_learning.learn_subset_pursuit and learn_analysis_ksvd

`union_of_transforms` joins the two: it clusters patches, and gives each cluster a transform in
closed form. It is the model behind the default for movies.

The papers write signals as the columns of Y. Here they are rows, unless a docstring says otherwise.
docs/papers.md lists every departure from the papers.
"""
