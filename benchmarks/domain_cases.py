"""Domains of the kind that users declare. A model wrote and labelled every text here."""

from selector.signals.learned.domains import DomainRule


def _lines(text):
    return [line.strip() for line in text.strip().splitlines()]


# The method's constants were chosen on this policy.
HELP_DESK = {
    DomainRule(
        "billing",
        "Invoices, payments, refunds and subscription charges",
        ("Why is my bill higher this month?", "I want a refund", "Update my credit card"),
    ): _lines("""
        I was charged twice in March
        Can you send me last quarter's receipts?
        My payment keeps getting declined
        The VAT number on the invoice is wrong
        How do I cancel auto-renewal before I get billed again?
        When will the money be back on my card?
        Can we pay by bank transfer?
        What is this 12 dollar fee on my statement?
        Switch us from monthly to yearly payments
        We got a late payment notice but already paid
    """),
    DomainRule(
        "support",
        "Technical problems with the app: errors, crashes and things that do not work",
        ("The app crashes on start", "Sync has stopped working", "I get an error when I upload a file"),
    ): _lines("""
        The dashboard is blank since the update
        Export to PDF hangs at 90 percent
        Notifications never arrive on my Android phone
        Is the service down? Nothing loads
        I see error 502 when I save
        The desktop client uses all my memory and freezes
        Search returns nothing even for files that exist
        The installer fails on Windows 11
        My changes disappear after I refresh the page
        Video calls drop after a minute
    """),
    DomainRule(
        "account",
        "Signing in, passwords, profiles and user access",
        ("I forgot my password", "Change my email address", "Add a colleague to our workspace"),
    ): _lines("""
        I am locked out after too many attempts
        How do I turn on two-factor authentication?
        Please delete my profile
        The reset link has expired
        Make Dana an administrator
        I lost the phone with my authenticator codes
        Can I change my username?
        Remove a former employee's access
        Someone else logged in as me
        Can I merge my two logins?
    """),
    DomainRule(
        "legal",
        "Contracts, terms of service, privacy and compliance",
        ("Send me your data processing agreement", "Are you GDPR compliant?", "Review this NDA"),
    ): _lines("""
        Who owns the content that we upload, under your terms?
        Can we negotiate the liability cap in the contract?
        We received a subpoena for our records
        Which law governs the agreement?
        I want to report a copyright infringement
        Will you sign a HIPAA business associate agreement?
        Does the indemnification clause cover third-party claims?
        What are my rights under the California privacy act?
        Is the arbitration clause enforceable in Germany?
        Our counsel has comments on the master agreement
    """),
    None: _lines("""
        What is the tallest mountain in Africa?
        Write a limerick about a cat
        How long should I boil an egg?
        What is 17 times 23?
        Explain how vaccines work
        Who was Charlemagne?
        Recommend a science fiction novel
        Good morning!
        Implement quicksort in Haskell
        Why is the sky blue?
        What causes inflation?
        How do I train for a marathon?
        Name ideas for a bakery
        Is free will an illusion?
        Which houseplants like shade?
    """),
}
# This one was only scored.
WORKPLACE = {
    DomainRule(
        "hr",
        "Leave, pay, benefits and other staff matters",
        ("How many vacation days do I have?", "When is payday?", "Enrol me in the dental plan"),
    ): _lines("""
        How long is parental leave?
        My payslip shows the wrong overtime
        I need to call in sick today
        Does the company match pension contributions?
        How do I report a problem with my manager?
        When are performance reviews due?
        What is my notice period if I resign?
        Can I add my spouse to the health insurance?
        Can I carry unused holiday into next year?
        How do I ask for a raise?
    """),
    DomainRule(
        "it_helpdesk",
        "Laptops, printers, VPN, wifi and office software",
        ("My laptop will not turn on", "The VPN keeps disconnecting", "Install Excel for me"),
    ): _lines("""
        The printer on the third floor is jammed
        Outlook is not receiving mail
        What is the guest wifi password?
        My second monitor is not detected
        I need a new keyboard and mouse
        Teams cannot find my microphone
        I cannot reach the shared drive from home
        My computer is very slow after the update
        I spilled coffee on my MacBook
        How do I get a Photoshop licence?
    """),
    DomainRule(
        "travel",
        "Booking business trips and claiming their expenses",
        ("Book a flight to Berlin", "What is the hotel limit per night?", "How do I claim a taxi receipt?"),
    ): _lines("""
        Can I fly business class to Singapore?
        What is the per diem in London?
        I need a rental car for the client visit
        My flight was cancelled, please rebook me
        Do I need a visa for the conference in India?
        When will my trip expenses be reimbursed?
        Reserve a room near the Chicago office for Tuesday
        What is the mileage rate for my own car?
        Get me a train ticket to Paris
        Is checked luggage covered?
    """),
    DomainRule(
        "shipping",
        "Parcels, deliveries, tracking and returns",
        ("Where is my package?", "Print a return label", "Change the delivery address"),
    ): _lines("""
        The courier says delivered but nothing arrived
        How much is overnight postage to Canada?
        The box arrived damaged
        My tracking number does not work
        Schedule a DHL pickup for tomorrow
        The order is stuck in customs
        How do I send back the wrong item?
        Can it be left with a neighbour?
        When will the pallet leave the warehouse?
        Half of my order is missing
    """),
    None: _lines("""
        Who painted the Night Watch?
        Solve 3x + 5 = 20
        Give me a recipe for lentil soup
        How do black holes form?
        Write a haiku about autumn
        What are the rules of offside?
        Thanks, that is all
        Reverse a linked list in C
        What started the First World War?
        How do bees make honey?
        Translate good night into Italian
        What is a covalent bond?
        Suggest a film for tonight
        What is cognitive dissonance?
        How do I tune a guitar?
    """),
}
