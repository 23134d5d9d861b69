"""What the usual subjects cover, a topic to a line. A model wrote these from general knowledge, and from no data set."""

from collections import Counter
from collections.abc import Iterable

OTHER = "other"

_TOPICS = {
    "math": """
        mathematics: solve the problem and find the value
        arithmetic: add, subtract, multiply and divide whole numbers
        fractions, decimals, percentages, ratios and rounding
        a word problem: how many are left, how much does each get, what is the total
        speed, distance and time problems; converting units of measure
        solve the equation for x; simplify or evaluate the expression
        linear and quadratic equations, inequalities, slope of a line
        roots of a polynomial, factoring, complex numbers
        functions f(x), graphs, domain and range, logarithms and exponents
        geometry: area, perimeter, volume, angles of triangles, circles and rectangles
        trigonometry: sine, cosine and tangent
        calculus: derivatives, integrals, limits and differential equations
        sequences and series, sums, convergence
        linear algebra: matrices, vector spaces, eigenvalues
        abstract algebra: groups, subgroups, rings, fields, homomorphisms
        number theory: primes, divisors, remainders, least common multiple of positive integers
        combinatorics: in how many ways can they be arranged or chosen
        probability of an event with dice, coins and cards
        statistics: mean, median, standard deviation, normal distribution
        hypothesis tests, p-values, confidence intervals, type I error
        random samples, surveys, design of experiments, correlation
        prove the theorem: real analysis, continuity, topology, compact sets
    """,
    "physics": """
        physics: matter, energy, forces and motion
        Newton's laws, mass, acceleration, friction, a block on an incline
        velocity of a falling or thrown object, projectile motion
        kinetic and potential energy, work, momentum, collisions
        rotation, torque, angular momentum, circular motion
        springs, pendulums and harmonic oscillation
        gravity, weight, orbits of satellites
        electric charge, electric field and potential, Coulomb's law
        magnetic fields, induction, current in a wire, bulbs in a circuit
        waves, frequency, wavelength, sound and the Doppler effect
        light, colour, lenses, mirrors, refraction and interference
        heat, temperature, thermal expansion, entropy and heat engines
        fluids: pressure, density, buoyancy, floating in water
        quantum mechanics: wave function, photons, spin, energy levels
        special relativity, the speed of light, time dilation
        nuclear and particle physics: radioactive decay, fission, fusion
        astronomy: stars, galaxies, black holes, telescopes, the Big Bang
        the solar system: planets, the Sun, the Moon, Mars, Jupiter, comets and asteroids
    """,
    "chemistry": """
        chemistry: elements, compounds and chemical reactions
        moles, molar mass, stoichiometry, balancing an equation
        the periodic table, electron configuration, ionization energy
        covalent and ionic bonds, Lewis structures, molecular geometry
        acids and bases, pH, buffers, titration with NaOH and HCl
        solutions, molarity, solubility and precipitates
        chemical equilibrium constant, Le Chatelier's principle
        reaction rate, rate law, catalysts, activation energy
        enthalpy and Gibbs free energy of a reaction in kJ/mol
        oxidation and reduction, electrochemical cells
        ideal gas law, partial pressure, boiling point, intermolecular forces
        organic chemistry: functional groups, isomers, synthesis mechanisms
        NMR and infrared spectroscopy, chemical shift, chromatography
        inorganic chemistry: transition metal complexes, ligands, crystals
    """,
    "biology": """
        biology: living organisms and how they work
        cell structure: membranes, organelles, mitochondria, osmosis
        mitosis, meiosis and the cell cycle
        DNA replication, transcription, translation, gene expression
        Mendelian inheritance: alleles, crosses, genotype and phenotype of offspring
        evolution, natural selection, speciation, phylogeny
        population genetics, genetic drift, Hardy-Weinberg equilibrium
        ecology: ecosystems, food webs, populations, predators, biomes
        photosynthesis, cellular respiration, ATP
        enzymes, proteins, lipids and other macromolecules
        plants: roots, leaves, flowers, seeds, xylem
        animals: vertebrates, insects, birds, their behaviour and adaptations
        bacteria, fungi, prokaryotes and eukaryotes
        embryonic development, tissues and homeostasis in animals
    """,
    "computer science": """
        computer science and programming
        write a function in Python, Java, JavaScript, C++ or Rust
        debug this code: error message, exception, stack trace
        what does the program print: variables, loops, lists, conditions
        algorithms and running time: sorting, searching, recursion, big O
        data structures: arrays, trees, graphs, stacks, hash tables
        operating systems, processes, threads, memory, caches and processors
        databases, SQL queries, indexes and transactions
        computer networks, TCP/IP, the Internet, web servers and APIs
        computer security: vulnerabilities, malware, buffer overflow, firewalls, attackers
        cryptography: encryption, keys, hashes, authentication
        machine learning: neural networks, classifiers, training data, overfitting
        theory of computation: automata, grammars, compilers, NP-completeness
        binary numbers, bits and bytes, data compression
        software engineering: git, tests, Docker, Kubernetes, Linux shell, deployment
    """,
    "engineering": """
        engineering: designing machines, circuits and structures
        electrical engineering: resistors, capacitors, inductors, impedance, AC voltage
        transformers, motors, generators, windings and power transmission
        electronics: transistors, diodes, amplifiers, semiconductors
        digital logic gates, flip-flops and microprocessors
        signal processing, modulation, filters, antennas
        control systems: feedback, transfer function, stability
        measuring instruments: voltmeter, oscilloscope, sensors
        mechanical engineering: gears, shafts, bearings, stress and strain
        civil engineering: beams, bridges, concrete, structural loads
        heat exchangers, turbines, pumps and flow in pipes
        manufacturing, materials, tolerances, CAD and robotics
    """,
    "health": """
        health and medicine
        a patient comes to the doctor with pain and fever; what is the diagnosis
        physical examination, blood pressure, pulse and laboratory results
        treatment and management of a disease, surgery, side effects
        drugs, doses, antibiotics and prescriptions
        nursing care: wounds, catheters, injections, first aid
        human anatomy: bones, muscles, nerves, arteries, the skull
        human physiology: heart, lungs, kidneys, liver, digestion
        hormones, glands, insulin and diabetes
        nutrition: diet, vitamins, minerals, protein and fat intake, deficiency
        obesity, energy balance, food safety, malnutrition
        exercise, muscle metabolism and fitness
        viruses, infections, vaccines, HIV and the immune system
        epidemiology, public health, risk factors, clinical trials
        inherited disorders, chromosome abnormalities, mutations and cancer
        ageing, older adults, life expectancy and dementia
        pregnancy, contraception, sexual and reproductive health
        I have these symptoms, should I see a doctor
    """,
    "psychology": """
        psychology: the mind and behaviour
        classical and operant conditioning, reinforcement, learning
        memory, attention, thinking, problem solving and language
        sensation and perception, sleep and consciousness
        the brain, neurons and neurotransmitters in behaviour
        child development, attachment, adolescence, Piaget and Erikson
        personality theories, Freud, defence mechanisms, traits
        motivation, emotion, stress and coping
        social psychology: conformity, attitudes, attribution, prejudice, groups
        mental disorders: depression, anxiety, schizophrenia, DSM diagnosis
        psychotherapy and counselling: cognitive, behavioural and family therapy
        a psychologist's duties to a client, confidentiality in therapy
        intelligence tests, psychological assessment, reliability and validity
        psychological research: participants, variables, experiments
        organizational psychology: job satisfaction, selection and appraisal
    """,
    "economics": """
        economics: markets, prices and the economy
        supply and demand curves, equilibrium price, elasticity
        perfect competition, monopoly and oligopoly
        a firm's marginal cost, marginal revenue and profit
        consumer utility, surplus, opportunity cost, scarcity
        externalities, public goods, taxes and price controls
        labour markets, wages and factors of production
        GDP, inflation, unemployment and recession
        aggregate demand, fiscal policy, government spending, the multiplier
        monetary policy, the central bank, money supply, interest rates
        international trade, tariffs, exchange rates, comparative advantage
        economic growth, productivity, saving and investment
        econometrics: regression estimators, time series, autocorrelation, heteroscedasticity
        financial markets, stocks, bonds and personal investing
    """,
    "business": """
        business: running a company
        management: leadership, planning, organizational structure and culture
        corporate strategy, competitive advantage, SWOT analysis
        marketing: segmentation, branding, pricing, the marketing mix
        advertising, promotion, sales and consumer buying behaviour
        market research, product life cycle, retail and distribution channels
        public relations, media campaigns and crisis communication
        business ethics, corporate social responsibility, stakeholders, governance
        human resources: hiring, motivating and managing employees
        accounting: balance sheet, income statement, assets, liabilities, depreciation
        auditing financial statements and internal control
        corporate finance: cash flow, budgets, net present value, company tax
        operations, supply chains, inventory and project management
        startups, business plans and raising money
    """,
    "law": """
        law: legal rights, duties and the courts
        the plaintiff sued the defendant; who will prevail in court
        criminal law: charged with murder, burglary or theft; is he guilty
        police search, arrest, warrant and a motion to suppress
        evidence at trial: witness testimony, hearsay, admissibility
        contract law: offer, acceptance, breach and damages between buyer and seller
        torts: negligence, liability for an injury, defamation
        property law: land, deeds, easements, mortgages, landlord and tenant
        constitutional law: is the state statute constitutional, due process
        civil procedure, federal jurisdiction and appeals
        wills, trusts, divorce and custody
        international law: treaties, sovereignty, human rights, the UN Charter
        jurisprudence: legal positivism, natural law, theories of justice
        copyright, patents, employment law and regulatory compliance
        do I need a lawyer, can I sue
    """,
    "philosophy": """
        philosophy: what a philosopher argues or claims
        ethics: is the action morally right or wrong
        moral judgement of what a person did in an everyday situation
        utilitarianism, Kant's categorical imperative, virtue ethics
        moral debates on abortion, euthanasia, punishment and animal rights
        Plato, Aristotle, Socrates and the Stoics on the good life
        Descartes, Hume, Locke, Mill, Nietzsche and Sartre
        epistemology: knowledge, belief, truth and scepticism
        metaphysics: free will, mind and body, personal identity
        political philosophy: liberty, the social contract, Hobbes and Rawls
        formal logic: propositions, predicates, truth tables, valid arguments
        logical fallacies, premises and conclusions, syllogisms
        the existence of God, the problem of evil, the meaning of life
        world religions: Buddhism, Hinduism, Islam, Judaism, Christianity, Confucianism
    """,
    "history": """
        history: past events, their causes and consequences
        a passage from a historical speech, letter or document, and its context
        prehistory: early humans, hominids, Neanderthals, stone tools
        archaeology: excavated sites, artifacts, the origins of farming
        ancient civilizations: Egypt, Mesopotamia, Greece, Rome, the Maya and Inca
        the Middle Ages: kings, feudalism, the Church and the Crusades
        the Renaissance, the Reformation and the Enlightenment in Europe
        the French Revolution, Napoleon and nineteenth-century nationalism
        empires and dynasties: Ottoman, Mongol, Chinese, Mughal; trade routes
        exploration, colonialism, the slave trade and independence movements
        United States history: the colonies, the Revolution, slavery, the Civil War
        American presidents, the New Deal and the civil rights movement
        the Industrial Revolution, workers and social reform
        the world wars, fascism, the Soviet Union and the Cold War
    """,
    OTHER: """
        general knowledge and trivia
        hello, how are you, thanks, goodbye
        tell me a joke or a fun fact
        write a poem, a story or a song
        write, rewrite or summarize an email or a text
        translate this sentence; grammar and the meaning of a word
        films, television, music, books and celebrities
        sports, teams, games and hobbies
        cooking, recipes and restaurants
        travel plans, hotels, sights and the weather
        home, garden, cars, pets, shopping and gifts
        geography: countries, capitals, cities, population and migration
        politics: elections, parties, Congress and government
        foreign policy, international relations and security
        sociology: society, class, culture and the media
    """,
}
TOPICS = {subject: tuple(map(str.strip, text.strip().splitlines())) for subject, text in _TOPICS.items()}

# Other names by which a rule may mean a whole subject.
SYNONYMS = {
    "maths": "math",
    "mathematics": "math",
    "cs": "computer science",
    "computing": "computer science",
    "medicine": "health",
    "medical": "health",
    "healthcare": "health",
    "legal": "law",
    "general": OTHER,
}


def plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())


def subjects_by_name(names: Iterable[str]) -> dict[str, str]:
    """The subject that each name means, or else its plain form. Names that differ stay apart: `law` and `legal`."""
    plains = {name: plain(name) for name in names}
    meanings = Counter(SYNONYMS.get(each, each) for each in set(plains.values()))
    return {
        name: SYNONYMS[each] if each in SYNONYMS and meanings[SYNONYMS[each]] == 1 else each
        for name, each in plains.items()
    }
