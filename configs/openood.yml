# What OpenOOD's own postprocessors need, so that `diffnb eval` can refuse one before any work.
#   lists:    those that it reads, beside the test lists
#   needs:    feature; head (a linear last layer); levels (inner maps); stages (a ResNet's layers)
#   network:  the class of OpenOOD's that its checkpoint must be in
#   packages: those that OpenOOD imports for it
#   wrapper:  the network that OpenOOD's Evaluator puts around the classifier
#   order:    the options that `set_hyperparam` takes, where its sweep lists others
#   below_feature: an option that must be less than the feature's length
#   batches:  the fewest batches that its set-up works with
#   refused:  why it cannot run
adascale_a: {lists: [val], needs: [head], wrapper: AdaScaleANet, packages: [statsmodels]}
adascale_l: {lists: [val], needs: [head], wrapper: AdaScaleLNet, packages: [statsmodels]}
ash: {needs: [head], wrapper: ASHNet}
cfood: {lists: [train], needs: [feature], order: [alpha, k]}
cider: {lists: [train], network: CIDERNet, packages: [faiss]}
conf_branch: {network: ConfBranchNet}
dice: {lists: [train], needs: [head]}
fdbd: {lists: [train], needs: [head]}
gmm: {lists: [train], needs: [levels]}
godin: {network: GodinNet}
gradnorm: {needs: [head]}
gram: {lists: [train]}
grood:
  lists: [train, ood_val]
  needs: [stages]
  packages: [faiss]
  batches: 5
  order: [pre_layer_indx, lam, k, sampling_ratio, use_gaussian_noise]
klm: {lists: [val]}
knn: {lists: [train], needs: [feature], packages: [faiss]}
mcd: {network: MCDNet}
mds: {lists: [train], needs: [feature]}
mds_ensemble: {lists: [train], needs: [levels]}
nci: {lists: [train], needs: [head]}
nnguide: {lists: [train], needs: [feature], packages: [faiss]}
npos: {lists: [train], network: NPOSNet, packages: [faiss]}
openmax: {lists: [train], packages: [libmr]}
rankfeat: {needs: [stages]}
react: {lists: [val], needs: [head], wrapper: ReactNet}
relation: {lists: [train], needs: [feature]}
residual: {lists: [val], needs: [head], below_feature: dim}
reweightood: {lists: [train], network: CIDERNet}
rmds: {lists: [train], needs: [feature]}
rotpred: {network: RotNet}
scale: {needs: [head], wrapper: ScaleNet}
she: {lists: [train], needs: [feature]}
t2fnorm: {network: T2FNormNet}
temp_scaling: {lists: [val]}
vim: {lists: [train], needs: [head], below_feature: dim}
vra: {lists: [val], needs: [head]}
cutpaste: {refused: &anomaly "it belongs to OpenOOD's anomaly-detection pipeline, which has no classifier"}
draem: {refused: *anomaly}
dsvdd: {refused: *anomaly}
patchcore: {refused: *anomaly}
rd4ad: {refused: *anomaly}
ssd: {refused: "its code fails on data of more than one class"}
ensemble: {refused: "it loads its own networks from a config's paths"}
mos: {refused: "it needs a network trained on groups of classes, and that trainer's config"}
opengan: {refused: "it needs a trained discriminator beside the classifier"}
