version: v0.3
providers:
  models:
  - name: A
  - name: B
routing:
  modelCards:
  - name: A
  - name: B
  decisions:
  - name: r0
    priority: 1
    rules:
      type: keyword
      name: k0
    modelRefs:
    - model: A
  - name: r1
    priority: 2
    rules:
      type: keyword
      name: k1
    modelRefs:
    - model: A
  - name: r2
    priority: 3
    rules:
      type: keyword
      name: k2
    modelRefs:
    - model: A
  - name: r3
    priority: 4
    rules:
      type: keyword
      name: k3
    modelRefs:
    - model: A
  - name: r4
    priority: 5
    rules:
      type: keyword
      name: k4
    modelRefs:
    - model: A
  - name: r5
    priority: 6
    rules:
      type: keyword
      name: k5
    modelRefs:
    - model: A
  - name: r6
    priority: 7
    rules:
      type: keyword
      name: k6
    modelRefs:
    - model: A
  - name: r7
    priority: 8
    rules:
      type: keyword
      name: k7
    modelRefs:
    - model: A
  - name: r8
    priority: 9
    rules:
      type: keyword
      name: k8
    modelRefs:
    - model: A
  - name: r9
    priority: 10
    rules:
      type: keyword
      name: k9
    modelRefs:
    - model: A
  - name: r10
    priority: 11
    rules:
      type: keyword
      name: k10
    modelRefs:
    - model: A
  - name: r11
    priority: 12
    rules:
      type: keyword
      name: k11
    modelRefs:
    - model: A
  - name: r12
    priority: 13
    rules:
      type: keyword
      name: k12
    modelRefs:
    - model: A
  - name: r13
    priority: 14
    rules:
      type: keyword
      name: k13
    modelRefs:
    - model: A
  - name: r14
    priority: 15
    rules:
      type: keyword
      name: k14
    modelRefs:
    - model: A
  - name: r15
    priority: 16
    rules:
      type: keyword
      name: k15
    modelRefs:
    - model: A
  - name: r16
    priority: 17
    rules:
      type: keyword
      name: k16
    modelRefs:
    - model: A
  - name: r17
    priority: 18
    rules:
      type: keyword
      name: k17
    modelRefs:
    - model: A
  - name: r18
    priority: 19
    rules:
      type: keyword
      name: k18
    modelRefs:
    - model: A
  - name: r19
    priority: 20
    rules:
      type: keyword
      name: k19
    modelRefs:
    - model: A
  - name: r20
    priority: 21
    rules:
      type: keyword
      name: k20
    modelRefs:
    - model: A
  - name: r21
    priority: 22
    rules:
      type: keyword
      name: k21
    modelRefs:
    - model: A
  - name: r22
    priority: 23
    rules:
      type: keyword
      name: k22
    modelRefs:
    - model: A
  - name: r23
    priority: 24
    rules:
      type: keyword
      name: k23
    modelRefs:
    - model: A
  - name: r24
    priority: 25
    rules:
      type: keyword
      name: k24
    modelRefs:
    - model: A
  - name: r25
    priority: 26
    rules:
      type: keyword
      name: k25
    modelRefs:
    - model: A
  - name: r26
    priority: 27
    rules:
      type: keyword
      name: k26
    modelRefs:
    - model: A
  - name: r27
    priority: 28
    rules:
      type: keyword
      name: k27
    modelRefs:
    - model: A
  - name: r28
    priority: 29
    rules:
      type: keyword
      name: k28
    modelRefs:
    - model: A
  - name: r29
    priority: 30
    rules:
      type: keyword
      name: k29
    modelRefs:
    - model: A
  - name: r30
    priority: 31
    rules:
      type: keyword
      name: k30
    modelRefs:
    - model: A
  - name: r31
    priority: 32
    rules:
      type: keyword
      name: k31
    modelRefs:
    - model: A
  - name: r32
    priority: 33
    rules:
      type: keyword
      name: k32
    modelRefs:
    - model: A
  - name: r33
    priority: 34
    rules:
      type: keyword
      name: k33
    modelRefs:
    - model: A
  - name: r34
    priority: 35
    rules:
      type: keyword
      name: k34
    modelRefs:
    - model: A
  - name: r35
    priority: 36
    rules:
      type: keyword
      name: k35
    modelRefs:
    - model: A
  - name: r36
    priority: 37
    rules:
      type: keyword
      name: k36
    modelRefs:
    - model: A
  - name: r37
    priority: 38
    rules:
      type: keyword
      name: k37
    modelRefs:
    - model: A
  - name: r38
    priority: 39
    rules:
      type: keyword
      name: k38
    modelRefs:
    - model: A
  - name: r39
    priority: 40
    rules:
      type: keyword
      name: k39
    modelRefs:
    - model: A
  signals:
    keywords:
    - name: k0
      keywords:
      - word0
    - name: k1
      keywords:
      - word1
    - name: k2
      keywords:
      - word2
    - name: k3
      keywords:
      - word3
    - name: k4
      keywords:
      - word4
    - name: k5
      keywords:
      - word5
    - name: k6
      keywords:
      - word6
    - name: k7
      keywords:
      - word7
    - name: k8
      keywords:
      - word8
    - name: k9
      keywords:
      - word9
    - name: k10
      keywords:
      - word10
    - name: k11
      keywords:
      - word11
    - name: k12
      keywords:
      - word12
    - name: k13
      keywords:
      - word13
    - name: k14
      keywords:
      - word14
    - name: k15
      keywords:
      - word15
    - name: k16
      keywords:
      - word16
    - name: k17
      keywords:
      - word17
    - name: k18
      keywords:
      - word18
    - name: k19
      keywords:
      - word19
    - name: k20
      keywords:
      - word20
    - name: k21
      keywords:
      - word21
    - name: k22
      keywords:
      - word22
    - name: k23
      keywords:
      - word23
    - name: k24
      keywords:
      - word24
    - name: k25
      keywords:
      - word25
    - name: k26
      keywords:
      - word26
    - name: k27
      keywords:
      - word27
    - name: k28
      keywords:
      - word28
    - name: k29
      keywords:
      - word29
    - name: k30
      keywords:
      - word30
    - name: k31
      keywords:
      - word31
    - name: k32
      keywords:
      - word32
    - name: k33
      keywords:
      - word33
    - name: k34
      keywords:
      - word34
    - name: k35
      keywords:
      - word35
    - name: k36
      keywords:
      - word36
    - name: k37
      keywords:
      - word37
    - name: k38
      keywords:
      - word38
    - name: k39
      keywords:
      - word39
    - name: ssn
      method: regex
      keywords:
      - \d{3}-\d{4}
