# How OpenOOD's leaderboard spells each postprocessor. Its utils/papers.csv has the `listed` ones.
listed:
  {openmax: OpenMax, msp: MSP, temp_scaling: TempScale, odin: ODIN, iodin: i-ODIN, mds: MDS,
   mds_ensemble: MDSEns, rmds: RMDS, gram: Gram, ebo: EBO, energy: EBO, opengan: OpenGAN,
   gradnorm: GradNorm, react: ReAct, mls: MLS, klm: KLM, vim: VIM, knn: KNN, dice: DICE,
   rankfeat: RankFeat, ash: ASH, she: SHE, conf_branch: ConfBranch, rotpred: RotPred, godin: G-ODIN,
   mos: MOS, mcd: MCD, cider: KNN, npos: KNN, gen: GEN, nnguide: NNGuide, relation: Relation,
   scale: SCALE, t2fnorm: T2FNorm, reweightood: ReweightOOD, fdbd: fDBD, adascale_a: AdaSCALE-A,
   adascale_l: AdaSCALE-L, nci: NCI}
unlisted:
  {diffnb: DiffNB, diffnb_paper: DiffNB, diffknn: DiffKNN, condrecon: CondRecon,
   condrecon_poster: CondRecon, vra: VRA, grood: GROOD}
links:
  DiffNB: https://arxiv.org/abs/2211.11255
